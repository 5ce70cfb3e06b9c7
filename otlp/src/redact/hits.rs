//! The ranges of text that must be redacted, and how markers are put in their place.

use std::ops::Range;

pub const OPENING: &str = "[REDACTED:";

pub(super) struct Hit {
    pub(super) range: Range<usize>,
    pub(super) kind: &'static str,
}

pub(super) fn marker(kind: &str) -> String {
    format!("{OPENING}{kind}]")
}

fn markers(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(OPENING).filter_map(|(start, _)| {
        let kind = start + OPENING.len();
        let end = run_end(text.as_bytes(), kind, |byte| byte.is_ascii_lowercase() || byte == b'_');
        (end - kind <= 24 && text[end..].starts_with(']')).then_some(start..end + 1)
    })
}

pub fn is_marker(text: &str) -> bool {
    text.starts_with(OPENING) && markers(text).next() == Some(0..text.len())
}

/// Overlapping hits become one marker, of the kind of the first. Markers already there stay as they are.
pub(super) fn replace(text: &str, mut hits: Vec<Hit>, count: &mut u64) -> Option<String> {
    if hits.is_empty() {
        return None;
    }
    hits.sort_by_key(|hit| hit.range.start);
    hits.dedup_by(|next, hit| {
        let overlaps = next.range.start < hit.range.end;
        if overlaps {
            hit.range.end = hit.range.end.max(next.range.end);
        }
        overlaps
    });
    let mut edits = Edits::new(text);
    let mut markers = markers(text).peekable();
    for Hit { range: Range { mut start, end }, kind } in hits {
        while start < end {
            while markers.next_if(|marker| marker.end <= start).is_some() {}
            let next = markers.peek().filter(|marker| marker.start < end).cloned().unwrap_or(end..end);
            if start < next.start {
                let quote = quote_for_number(text, start..next.start);
                edits.put(start..next.start, &format!("{quote}{}{quote}", marker(kind)));
                *count += 1;
            }
            start = next.end;
        }
    }
    edits.finish()
}

/// A number after `"key":` in a fragment of JSON must become a string, quoted as its key is.
fn quote_for_number(text: &str, range: Range<usize>) -> &str {
    let is_whole = text[range.end..].chars().next().is_none_or(|next| ",}\r\n".contains(next));
    let key = text[..range.start].trim_end_matches(' ').strip_suffix(':');
    match key.and_then(|key| key.strip_suffix('"')) {
        Some(key) if is_whole && text[range].bytes().all(|byte| byte.is_ascii_digit()) => {
            &text[key.trim_end_matches('\\').len()..=key.len()]
        }
        _ => "",
    }
}

/// Builds a copy of a text in which some ranges are replaced, in order. Nothing is copied until the first
/// replacement.
pub(super) struct Edits<'a> {
    text: &'a str,
    edited: Option<String>,
    copied: usize,
}

impl<'a> Edits<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, edited: None, copied: 0 }
    }

    pub(super) fn put(&mut self, range: Range<usize>, replacement: &str) {
        let edited = self.edited.get_or_insert_with(|| String::with_capacity(self.text.len()));
        edited.push_str(&self.text[self.copied..range.start]);
        edited.push_str(replacement);
        self.copied = range.end;
    }

    pub(super) fn finish(self) -> Option<String> {
        Some(self.edited? + &self.text[self.copied..])
    }
}

/// Where the run of bytes that starts at `start` ends.
pub(super) fn run_end(text: &[u8], start: usize, belongs: impl Fn(u8) -> bool) -> usize {
    start + text[start..].iter().take_while(|byte| belongs(**byte)).count()
}

/// Where the run of bytes that ends at `end` starts.
pub(super) fn run_start(text: &[u8], end: usize, belongs: impl Fn(u8) -> bool) -> usize {
    end - text[..end].iter().rev().take_while(|byte| belongs(**byte)).count()
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

pub(super) fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// Whether a word starts here. Escapes and terminal colours end in a letter or digit, but are no word.
pub(super) fn starts_word(text: &[u8], at: usize) -> bool {
    match text[..at] {
        [] | [.., b'\\', b'n' | b'r' | b't'] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., b'%', high, low] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => true,
        [.., b'm'] => {
            text[..run_start(text, at - 1, |byte| byte.is_ascii_digit() || byte == b';')].ends_with(b"[")
        }
        [.., last] => !is_word_byte(last),
    }
}
