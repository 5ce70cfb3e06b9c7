//! Messages as a chat. An attachment is described, and only an image that is stored is shown.

use bytesize::ByteSize;
use maud::{Markup, html};
use serde_json::Value as Json;
use spanbook_schema::{
    display::{excerpt, hide_binary},
    rows::{Approval, Message},
};

use super::{Tone, badge, payload, text};
use crate::{format::words, images::Album};

pub(crate) fn stored_message(message: &Message, album: Album) -> Markup {
    let mut parts = serde_json::from_str(&message.parts).unwrap_or_default();
    hide_binary(&mut parts);
    message_with_parts(
        message.role.as_deref(),
        parts.as_array().map_or(&[], Vec::as_slice),
        None,
        album.thumbnails(&message.parts),
    )
}

/// `source` links to the span that carried the message.
pub(crate) fn message_with_parts(
    role: Option<&str>,
    parts: &[Json],
    source: Option<String>,
    thumbnails: Markup,
) -> Markup {
    let is_result = !parts.is_empty() && parts.iter().all(|part| part["type"] == "tool_call_response");
    let speaker = match role {
        _ if is_result => "tool",
        Some(known @ ("user" | "assistant" | "tool")) => known,
        _ => "system",
    };
    let opening = parts.first().and_then(|part| part["content"].as_str()).unwrap_or_default();
    let body = html! {
        @for each in parts { (part(each)) }
        (thumbnails)
        @if parts.is_empty() { p.muted { "No content was recorded." } }
    };
    html! {
        article.message.(speaker) {
            .speaker {
                @let name = excerpt(if is_result { speaker } else { role.unwrap_or("no role") }, 40);
                @if let Some(source) = source { a href=(source) title="Open its span" { (name) } } @else { (name) }
            }
            .speech {
                @if speaker == "system" && opening.len() > 240 {
                    details.long { summary { span { (excerpt(opening, 120)) } } (body) }
                } @else { (body) }
            }
        }
    }
}

fn part(part: &Json) -> Markup {
    let field = |key: &str| part[key].as_str();
    let id = html! { @if let Some(id) = field("id") { " " small { (id) } } };
    html! {
        @match (field("type").unwrap_or_default(), field("content")) {
            ("text", Some(content)) => p.verbatim dir="auto" { (text(content)) },
            ("reasoning", Some(content)) => details.reasoning open[content.len() < 400] {
                summary { "Reasoning" }
                p.verbatim dir="auto" { (text(content)) }
            },
            ("tool_call", _) => .call {
                p { "Calls " b { (field("name").unwrap_or("a tool")) } (id) }
                (block(&part["arguments"]))
            },
            ("tool_call_response", _) => .call { p { "Result" (id) } (block(&part["response"])) },
            ("tool_execution", _) => (tool_execution(part)),
            ("uri" | "blob" | "file", _) => p.attachment {
                b { "Attachment" }
                @for fact in ["mime_type", "modality"].into_iter().find_map(field).iter().chain(&field("file_id")) {
                    span { (fact) }
                }
                @if let Some(bytes) = part["size_bytes"].as_u64() { span { (ByteSize(bytes).display().si()) } }
                @if let Some(uri) = field("uri") { code { (excerpt(uri, 500)) } }
            },
            (kind, _) => .call { p { (kind) } (block(part)) },
        }
    }
}

/// Takes a part of the type `tool_execution`.
pub(crate) fn tool_execution(part: &Json) -> Markup {
    let (approval, result) = (part["approval"].as_str().and_then(Approval::from_name), &part["result"]);
    html! {
        .call {
            p {
                (if approval == Some(Approval::Rejected) { "Asked to run " } else { "Ran " })
                b { (part["name"].as_str().unwrap_or("a tool")) }
                @if part["is_error"] == true { " " (badge(Tone::Bad, "failed")) }
                " " (self::approval(approval, part["approved_by"].as_str()))
            }
            (block(&part["arguments"]))
            @if !result.is_null() { p { "Result" } (block(result)) }
            @else if !part["error"].is_null() { p { "Error" } (block(&part["error"])) }
        }
    }
}

/// Whether a tool was allowed to run, and who or what decided.
pub(crate) fn approval(approval: Option<Approval>, by: Option<&str>) -> Markup {
    html! {
        @if let Some(approval) = approval {
            @let by = by.map(|by| format!(" by {}", words(&excerpt(by, 60)))).unwrap_or_default();
            (badge(if approval == Approval::Rejected { Tone::Warning } else { Tone::Plain }, format!("{approval}{by}")))
        }
    }
}

fn block(value: &Json) -> Markup {
    html! { @if !value.is_null() { pre { (payload(value)) } } }
}
