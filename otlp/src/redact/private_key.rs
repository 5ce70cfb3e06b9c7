//! PEM, OpenSSH and PGP private keys: whole or cut off, with real or escaped line breaks.

use memchr::memmem;

use super::hits::{is_base64, run_end};

const BEGIN: &[u8] = b"-----BEGIN ";
const DASHES: &[u8] = b"-----";

/// This is several times the size of the largest keys in use.
pub(super) const MAX_BYTES: usize = 64 * 1024;

/// `label` is just after `-----BEGIN `. Returns where the body starts, if the label is a private key's.
fn body_start(text: &[u8], label: usize) -> Option<usize> {
    let end = run_end(text, label, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ');
    let is_private = memmem::find(&text[label..end], b"PRIVATE KEY").is_some();
    (is_private && text[end..].starts_with(DASHES)).then_some(end + DASHES.len())
}

/// Returns where the key ends. Prose and code that only mention the `BEGIN` line have no key.
pub(super) fn end(text: &[u8], label: usize) -> Option<usize> {
    let start = body_start(text, label)?;
    let window = &text[start..text.len().min(start + MAX_BYTES)];
    let footer = memmem::find(window, DASHES).filter(|at| window[*at..].starts_with(b"-----END "));
    let Some(length) = footer else { return cut_end(text, start) };
    let body = &window[..length];
    let has_long_line = body.split(|byte| !is_base64(*byte)).any(|run| run.len() >= 32);
    let is_only_lines = matches!(body.first(), Some(b'\n' | b'\r' | b'\\'))
        && body.iter().all(|byte| is_base64(*byte) || b"\r\n\\.".contains(byte))
        && body.split(|byte| !is_base64(*byte)).any(|run| run.len() >= 4);
    let label_end =
        run_end(text, start + length + DASHES.len(), |byte| byte.is_ascii_uppercase() || byte == b' ');
    let dashes = text[label_end..].iter().take(DASHES.len()).take_while(|byte| **byte == b'-').count();
    (has_long_line || is_only_lines).then_some(label_end + dashes)
}

/// The end of the last line of base64.
fn cut_end(text: &[u8], mut at: usize) -> Option<usize> {
    let mut end = None;
    loop {
        at = skip_breaks(text, at);
        if ["Proc-Type:", "DEK-Info:", "Version:", "Comment:"]
            .iter()
            .any(|name| text[at..].starts_with(name.as_bytes()))
        {
            at = run_end(text, at, |byte| !b"\r\n\\\"-".contains(&byte));
            at = run_end(text, at, |byte| byte.is_ascii_alphanumeric() || b"-,".contains(&byte));
            continue;
        }
        let line_end = run_end(text, at, is_base64);
        let is_cut_here =
            matches!(text[line_end..], [] | [b'"', ..] | [b'.', b'.', ..] | [0xe2, 0x80, 0xa6, ..]);
        let follows_key = end.is_some() && text[at - 1] != b' ' && is_cut_here;
        if line_end == at || (line_end - at < 16 && !follows_key && !text[at..].starts_with(b"MI")) {
            return end;
        }
        (at, end) = (line_end, Some(line_end));
    }
}

fn skip_breaks(text: &[u8], mut at: usize) -> usize {
    loop {
        at = run_end(text, at, |byte| byte.is_ascii_whitespace());
        let escaped = run_end(text, at, |byte| byte == b'\\');
        match text.get(escaped) {
            Some(b'n' | b'r') if escaped > at => at = escaped + 1,
            Some(b'/') if escaped > at => return escaped,
            _ => return at,
        }
    }
}

/// Where a key begins whose footer is not in `text`.
pub(super) fn unclosed(text: &[u8]) -> Option<usize> {
    let begin = memmem::rfind(text, BEGIN)?;
    let body = body_start(text, begin + BEGIN.len())?;
    memmem::find(&text[body..], b"-----END ").is_none().then_some(begin)
}
