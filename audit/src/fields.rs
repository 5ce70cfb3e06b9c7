//! Reading and checking the fields that events, gate outcomes, reviews and releases share.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value as Json;
use spanbook_schema::{
    Error, ErrorCode,
    time::{self, Timestamp},
};

const MAX_NAME_BYTES: usize = 1024;

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Invalid, message)
}

/// A blank name is refused, not read as absent: an unset shell variable must not make a check inherit
/// the plan's revision.
pub(super) fn check_name<'a>(field: &str, name: impl Into<Option<&'a str>>) -> Result<(), Error> {
    let Some(name) = name.into() else { return Ok(()) };
    if name.trim().is_empty() {
        Err(invalid(format!("{field} is empty")).with_hint("give it a value; is a variable unset?"))
    } else if name.len() > MAX_NAME_BYTES {
        Err(invalid(format!("{field} is longer than {MAX_NAME_BYTES} bytes")).with_hint("shorten it"))
    } else if name.contains(char::is_control) {
        Err(invalid(format!("{field} holds a control character: {name:?}")).with_hint("remove it"))
    } else {
        Ok(())
    }
}

/// CI systems number their runs and attempts, so an id may be a whole number.
pub(super) fn optional_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Json::deserialize(deserializer)? {
        Json::Null => Ok(None),
        Json::String(text) => Ok(Some(text)),
        Json::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        _ => Err(de::Error::custom("an id must be a string or a whole number")),
    }
}

pub(super) fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    optional_id(deserializer)?.ok_or_else(|| de::Error::custom("a required id is null"))
}

/// Reads a date or an epoch number. An age such as `2h` is refused, because it does not record when something
/// happened.
pub(super) fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text = match Json::deserialize(deserializer)? {
        Json::Null => return Ok(None),
        Json::String(text) => text,
        other => other.to_string(),
    };
    let read_at = |now| time::parse(&text, now).ok();
    let moment = read_at(Timestamp::UNIX_EPOCH);
    if moment.is_none() || moment != read_at(Timestamp::UNIX_EPOCH + chrono::Duration::days(2)) {
        return Err(de::Error::custom("occurred_at must be a time such as 2026-01-31T09:00:00Z"));
    }
    Ok(moment)
}
