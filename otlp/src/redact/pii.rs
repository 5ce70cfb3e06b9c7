//! Finds personal data. Word boundaries are ASCII ones, since Chinese and Japanese put no space around a
//! number.

use std::sync::LazyLock;

use regex::Regex;

use super::hits::{Hit, starts_word};

/// The pattern, a test of the digits that it matched, and the marker's kind.
type NumberPattern = (&'static str, fn(&[u8]) -> bool, &'static str);

const NUMBERS: &[NumberPattern] = &[
    ("[1-8][0-9]{16}[0-9Xx]", is_resident_id, "national_id"),
    ("[0-9]{3}-[0-9]{2}-[0-9]{4}", is_social_security_number, "national_id"),
    ("[A-CEGHJ-PR-TW-Z]{2} ?[0-9]{2} [0-9]{2} [0-9]{2} ?[A-D]", |_| true, "national_id"),
    ("[0-9]{13,19}|[0-9]{4}[ -][0-9]{6}[ -][0-9]{4,5}|[2-6][0-9]{3}(?:[ -][0-9]{4}){3}", is_card, "card"),
    ("[2-6][0-9]{3}(?:[ -][0-9]{4}){3}[ -][0-9]{3}", is_card, "card"),
    (r"\+[1-9][0-9]{0,2}(?:[ -]?\([0-9]{1,4}\))?(?:[ -]?[0-9]){6,12}", |digits| digits.len() >= 9, "phone"),
    (
        r"(?:1-)?(?:\([2-9][0-9]{2}\) ?[0-9]{3}[ .-]|[2-9][0-9]{2}(?:-[0-9]{3}-|\.[0-9]{3}\.))[0-9]{4}",
        |_| true,
        "phone",
    ),
    ("1[3-9][0-9](?:[0-9]{8}|[ -][0-9]{4}[ -][0-9]{4})", |_| true, "phone"),
];

const FILE_TYPES: &[&str] = &[".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".js", ".json"];

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the built-in patterns are valid")
}

pub(super) fn find(text: &str, hits: &mut Vec<Hit>) {
    static EMAIL: LazyLock<Regex> =
        LazyLock::new(|| compile(r"[A-Za-z0-9][A-Za-z0-9._%+-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}"));
    static PATTERNS: LazyLock<Vec<Regex>> =
        LazyLock::new(|| NUMBERS.iter().map(|number| compile(number.0)).collect());

    let bytes = text.as_bytes();
    if bytes.contains(&b'@') {
        for found in EMAIL.find_iter(text) {
            let is_file = FILE_TYPES.iter().any(|ending| found.as_str().ends_with(ending));
            let is_host = found.as_str().starts_with("git@");
            // In text that is still escaped, the `n` of `\n` is not part of the address.
            let is_escape =
                text[..found.start()].ends_with('\\') && found.as_str().starts_with(['n', 'r', 't']);
            if !is_file && !is_host {
                hits.push(Hit { range: found.start() + usize::from(is_escape)..found.end(), kind: "email" });
            }
        }
    }
    if bytes.iter().filter(|byte| byte.is_ascii_digit()).nth(5).is_none() {
        return;
    }
    for (pattern, (_, is_valid, kind)) in PATTERNS.iter().zip(NUMBERS) {
        let mut from = 0;
        while let Some(found) = pattern.find_at(text, from) {
            let digits: Vec<u8> = found.as_str().bytes().filter(u8::is_ascii_alphanumeric).collect();
            if stands_alone(bytes, found.start(), found.end()) && is_valid(&digits) {
                hits.push(Hit { range: found.range(), kind });
                from = found.end();
            } else {
                // A real number may start inside a false one, at its next group of digits.
                from = found.start() + found.as_str().bytes().take_while(u8::is_ascii_digit).count().max(1);
            }
        }
    }
}

/// Whether the number stands alone, and is not part of an id, a digest or a decimal fraction.
fn stands_alone(text: &[u8], start: usize, end: usize) -> bool {
    let is_fraction = matches!(text[..start], [.., b'0'..=b'9', b'.']);
    let continues = match text[end..] {
        [b'.', next, ..] => next.is_ascii_digit(),
        [b'-' | b'_', next, ..] | [next, ..] => next.is_ascii_alphanumeric(),
        [] => false,
    };
    starts_word(text, start) && !is_fraction && !continues
}

pub(super) fn kind_of_number(digits: &str) -> Option<&'static str> {
    let digits = digits.as_bytes();
    if !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    is_resident_id(digits).then_some("national_id").or(is_card(digits).then_some("card"))
}

/// Checks for a card issuer's prefix and length, which rule out timestamps, and for the Luhn checksum.
fn is_card(digits: &[u8]) -> bool {
    let is_issued = match digits {
        [b'4', ..] => matches!(digits.len(), 13 | 16 | 19),
        [b'5', b'1'..=b'5', ..] | [b'2', b'2'..=b'7', ..] => digits.len() == 16,
        [b'3', b'4' | b'7', ..] => digits.len() == 15,
        [b'3', b'0' | b'6' | b'8', ..] => digits.len() == 14,
        [b'3', b'5', ..] | [b'6', ..] => (16..=19).contains(&digits.len()),
        _ => false,
    };
    let weighted = |(place, digit): (usize, &u8)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    };
    is_issued && digits.iter().rev().enumerate().map(weighted).sum::<u32>().is_multiple_of(10)
}

fn is_social_security_number(digits: &[u8]) -> bool {
    !matches!(&digits[..3], b"000" | b"666") && &digits[3..5] != b"00" && &digits[5..] != b"0000"
}

/// Checks for a Chinese resident id: a region, a date of birth, a serial number and an ISO 7064 check
/// character.
fn is_resident_id(id: &[u8]) -> bool {
    let [digits @ .., check] = id else { return false };
    let has_birth_date = id.len() == 18
        && matches!(&id[6..8], b"19" | b"20")
        && matches!(id[10..13], [b'0', b'1'..=b'9', b'0'..=b'3'] | [b'1', b'0'..=b'2', b'0'..=b'3']);
    let sum = || digits.iter().fold(0, |sum, digit| (sum + usize::from(digit - b'0')) * 2 % 11);
    has_birth_date && b"10X98765432"[sum()] == check.to_ascii_uppercase()
}
