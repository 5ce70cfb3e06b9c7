//! Values as SQL. Telemetry reaches a statement only through these functions.
//!
//! Query parameters cannot do this job: ClickHouse limits each to 128 kB, and lists of keys are longer.

use std::fmt::{Display, Write};

/// A string. Every byte that could have a meaning in SQL is spelled in hex, so nothing in the string can end it.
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

/// A float, spelled by its bits, since a cursor must compare equal to the value that it was made from.
pub(crate) fn float(value: f64) -> String {
    format!("reinterpretAsFloat64(toUInt64({}))", value.to_bits())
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
