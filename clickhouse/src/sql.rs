//! Values as SQL. Telemetry reaches a statement only through these.
//!
//! Query parameters cannot do this job: ClickHouse limits each to 128 kB, and lists of keys are longer.

use std::fmt::{Display, Write};

use spanbook_schema::time::Timestamp;

/// A string. All but letters and digits is spelled in hex, so nothing in it can end it.
pub(crate) fn text(value: &str) -> String {
    let mut literal = String::from("'");
    for byte in value.bytes() {
        if byte.is_ascii_alphanumeric() || b" ._-".contains(&byte) {
            literal.push(byte.into());
        } else {
            let _ = write!(literal, "\\x{byte:02x}");
        }
    }
    literal + "'"
}

/// An array of strings.
pub(crate) fn texts(values: impl IntoIterator<Item = impl Display>) -> String {
    let literals: Vec<String> = values.into_iter().map(|value| text(&value.to_string())).collect();
    format!("CAST([{}], 'Array(String)')", literals.join(","))
}

pub(crate) fn time(value: Timestamp) -> String {
    format!("fromUnixTimestamp64Micro(toInt64({}), 'UTC')", value.timestamp_micros())
}

/// An array of unsigned numbers. One string is parsed far faster than thousands of constants.
fn numbers<T: itoa::Integer>(values: impl IntoIterator<Item = T>) -> String {
    let mut list = String::new();
    for value in values {
        list.push_str(itoa::Buffer::new().format(value));
        list.push(',');
    }
    list.pop();
    format!("CAST('[{list}]', 'Array(UInt{})')", 8 * size_of::<T>())
}

/// A condition that `column` is one of `values`.
pub(crate) fn among<T: itoa::Integer>(column: &str, values: impl IntoIterator<Item = T>) -> String {
    format!("{column} IN (SELECT arrayJoin({}))", numbers(values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_a_text_ends_it() {
        assert_eq!(text("gpt-4.1 '\\\0é"), r"'gpt-4.1 \x27\x5c\x00\xc3\xa9'");
    }
}
