//! Reads replies leniently. Backends answer in either encoding, whatever they were sent, or in prose.

use prost::Message;
use serde_json::Value;
use spanbook_otlp::{ExportResponse, PartialSuccess};

use crate::Accepted;

/// Reads the rejected count and the warning from the body of a success. A body that cannot be read counts as
/// a full success.
pub(super) fn accepted(body: &[u8]) -> Accepted {
    if is_web_page(body) {
        let warning = "the answer is a web page, so this may not be an OTLP endpoint";
        return Accepted { warning: Some(warning.into()), ..Accepted::default() };
    }
    let partial = match serde_json::from_slice(body) {
        Ok(json) => partial_success(&json),
        Err(_) => ExportResponse::decode(body).ok().and_then(|response| response.partial_success),
    };
    let PartialSuccess { rejected, error_message } = partial.unwrap_or_default();
    let warning = Some(error_message).filter(|message| !message.is_empty());
    Accepted { bytes: 0, rejected: rejected.try_into().unwrap_or(0), warning }
}

fn partial_success(json: &Value) -> Option<PartialSuccess> {
    let fields = json.get("partialSuccess").or(json.get("partial_success"))?.as_object()?;
    let field = |prefix| fields.iter().find(|(key, _)| key.starts_with(prefix)).map(|(_, value)| value);
    let rejected =
        field("rejected").and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()));
    let message = field("error").and_then(Value::as_str);
    Some(PartialSuccess {
        rejected: rejected.unwrap_or(0),
        error_message: message.unwrap_or_default().into(),
    })
}

/// Finds the upstream's error message in the body of a failure.
pub(super) fn error_message(body: &[u8]) -> String {
    if let Ok(json) = serde_json::from_slice::<Value>(body) {
        let message =
            ["/message", "/error/message", "/error"].iter().find_map(|at| json.pointer(at)?.as_str());
        return message.map_or_else(|| json.to_string(), str::to_owned);
    }
    match tonic_types::Status::decode(body) {
        Ok(status) if !status.message.is_empty() => status.message,
        _ if is_web_page(body) => "a web page".into(),
        _ => String::from_utf8_lossy(body).into_owned(),
    }
}

pub(super) fn status_with_message(status: &str, message: &str) -> String {
    if message.trim().is_empty() { status.to_owned() } else { format!("{status}: {message}") }
}

fn is_web_page(body: &[u8]) -> bool {
    let start = body.trim_ascii_start().get(..5).unwrap_or_default();
    start.eq_ignore_ascii_case(b"<!doc") || start.eq_ignore_ascii_case(b"<html")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_may_have_any_body() {
        let cases: [(&[u8], u64, Option<&str>); 8] = [
            (b"", 0, None),
            (b"success", 0, None),
            (b"\"success\"", 0, None),
            (b"\n{\"partialSuccess\":null}", 0, None),
            (br#"{"partialSuccess":{"rejectedSpans":"2","errorMessage":"old"}}"#, 2, Some("old")),
            (br#"{"partial_success":{"rejected_log_records":3}}"#, 3, None),
            (br#"{"partialSuccess":{"rejectedSpans":-1}}"#, 0, None),
            (b"\x0a\x07\x08\x04\x12\x03old", 4, Some("old")),
        ];
        for (body, rejected, warning) in cases {
            assert_eq!(accepted(body), Accepted { bytes: 0, rejected, warning: warning.map(Into::into) });
        }
    }

    #[test]
    fn an_error_message_is_found_in_any_encoding() {
        let bodies: [&[u8]; 4] = [
            b"no key",
            br#"{"code":3,"message":"no key"}"#,
            br#"{"error":"no key"}"#,
            b"\x08\x03\x12\x06no key",
        ];
        bodies.into_iter().for_each(|body| assert_eq!(error_message(body), "no key"));
    }
}
