//! The spellings that OTLP/JSON allows for numbers and bytes.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use crate::descriptor::Kind;

/// Reads a JSON number, string or boolean as the bits that protobuf sends for `kind`.
pub(super) fn number_bits(kind: Kind, json: &str) -> Option<u64> {
    let text = json.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(json);
    match kind {
        Kind::Bool => text.parse::<bool>().ok().map(u64::from),
        Kind::Double => text.parse::<f64>().ok().map(f64::to_bits),
        Kind::Uint32 | Kind::Fixed32 => u32::try_from(integer(text)?).ok().map(u64::from),
        Kind::Uint64 | Kind::Fixed64 => u64::try_from(integer(text)?).ok(),
        Kind::Int64 | Kind::Sfixed64 => i64::try_from(integer(text)?).ok().map(i64::cast_unsigned),
        Kind::Sint32 => {
            let value = i32::try_from(integer(text)?).ok()?;
            Some(((value << 1) ^ (value >> 31)).cast_unsigned().into())
        }
        Kind::Enum(by_name) => {
            let value = by_name(text).or_else(|| i32::try_from(integer(text)?).ok())?;
            Some(i64::from(value).cast_unsigned())
        }
        Kind::Text | Kind::Bytes | Kind::Id | Kind::Message(_) => None,
    }
}

/// Reads `12`, `12.0` or `1.2e1` exactly. A trip through a double would change a timestamp's last digits.
fn integer(text: &str) -> Option<i128> {
    if let Ok(value) = text.parse() {
        return Some(value);
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let scale = 10_i128.checked_pow(shift.unsigned_abs())?;
    if shift >= 0 { digits.checked_mul(scale) } else { (digits % scale == 0).then(|| digits / scale) }
}

/// Decodes standard or URL-safe base64, with or without padding.
pub(super) fn bytes(text: &str) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    let alphabet = if text.contains(['-', '_']) { &alphabet::URL_SAFE } else { &alphabet::STANDARD };
    GeneralPurpose::new(alphabet, config).decode(text).ok()
}

/// Decodes an id from hex. An id that is not hex must not fail the whole request. So its text is kept, at a
/// length that no valid id has, and only its own record is affected.
pub(super) fn id(text: &str) -> Vec<u8> {
    const_hex::decode(text).unwrap_or_else(|_| {
        let padding = if matches!(text.len(), 8 | 16) { "?" } else { "" };
        [text, padding].concat().into_bytes()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_read_exactly_or_not_at_all() {
        assert_eq!(integer("1.750000000000000001e18"), Some(1_750_000_000_000_000_001));
        assert_eq!(integer("1e2"), Some(100));
        assert_eq!(integer("-1.0"), Some(-1));
        assert_eq!(integer("1200e-2"), Some(12));
        for text in ["1.5", "", "1e-1", "1e99", "e", "ten"] {
            assert_eq!(integer(text), None, "{text}");
        }
    }
}
