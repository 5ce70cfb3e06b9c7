//! Translates protobuf to OTLP/JSON. It relies on how prost writes: defaults are left out, and the items of a
//! list stand together.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    descriptor::{Field, Fields, Kind},
    json_text::write_text,
    plain::write_double,
    wire::{self, Payload},
};

/// `None` means that `message` is not what prost writes for `fields`.
pub(crate) fn from_protobuf(fields: Fields, mut message: &[u8], out: &mut String) -> Option<()> {
    let mut previous: Option<&Field> = None;
    out.push('{');
    while !message.is_empty() {
        let (tag, payload) = wire::take_field(&mut message)?;
        let Some(field) = fields.iter().find(|field| field.tag == tag) else { continue };
        if previous.is_some_and(|previous| previous.tag == tag) {
            out.push(',');
        } else {
            out.push_str(previous.map_or("", |previous| if previous.is_repeated { "]," } else { "," }));
            write_text(field.json_name, out);
            out.push_str(if field.is_repeated { ":[" } else { ":" });
        }
        write_payload(field.kind, payload, out)?;
        previous = Some(field);
    }
    out.push_str(if previous.is_some_and(|previous| previous.is_repeated) { "]}" } else { "}" });
    Some(())
}

fn write_payload(kind: Kind, payload: Payload<'_>, out: &mut String) -> Option<()> {
    match (kind, payload) {
        (_, Payload::Number(bits)) => write_number(kind, bits, out),
        (Kind::Message(fields), Payload::Delimited(body)) => from_protobuf(fields, body, out)?,
        (Kind::Text, Payload::Delimited(text)) => write_text(str::from_utf8(text).ok()?, out),
        (Kind::Id, Payload::Delimited(id)) => write_text(&const_hex::encode(id), out),
        (Kind::Bytes, Payload::Delimited(bytes)) => write_text(&BASE64_STANDARD.encode(bytes), out),
        (_, Payload::Delimited(mut packed)) => {
            while !packed.is_empty() {
                write_payload(kind, wire::take_payload(wire::wire_type(kind), &mut packed)?, out)?;
                out.push_str(if packed.is_empty() { "" } else { "," });
            }
        }
    }
    Some(())
}

fn write_number(kind: Kind, bits: u64, out: &mut String) {
    let mut digits = itoa::Buffer::new();
    match kind {
        Kind::Bool => out.push_str(if bits == 0 { "false" } else { "true" }),
        Kind::Double => write_double(f64::from_bits(bits), out),
        Kind::Int64 | Kind::Sfixed64 => write_text(digits.format(bits.cast_signed()), out),
        Kind::Uint64 | Kind::Fixed64 => write_text(digits.format(bits), out),
        Kind::Sint32 => out.push_str(digits.format((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed())),
        _ => out.push_str(digits.format(bits.cast_signed())),
    }
}
