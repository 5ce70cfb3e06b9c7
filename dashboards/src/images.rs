//! Images that are stored in the telemetry, as thumbnails. An image that a span only points to is never fetched.
//!
//! The type is taken from the bytes, never from the sender, and only formats that cannot hold a script are served.

use std::sync::LazyLock;

use axum::{
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use imagesize::ImageType;
use maud::{Markup, html};
use regex::Regex;
use sha2::{Digest, Sha256};
use spanbook_otlp::TraceId;
use spanbook_schema::{Error, links};

use crate::{Sources, page::Failure, request::Parameters};

/// A browser needs four bytes for each pixel, however small the file is.
const MOST_PIXELS: usize = 50_000_000;
const MOST_PER_MESSAGE: usize = 20;

/// Base64 of either alphabet that starts like a PNG, a JPEG, a GIF or a WebP, as a JSON string or in a `data:` URL.
static ENCODED_IMAGE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:"|base64,)((?:iVBORw0KGgo|[/_]9j[/_]|R0lGOD|UklGR)[A-Za-z0-9+/_-]{20,})"#)
        .expect("the pattern is valid")
});

fn encoded_images(text: &str) -> impl Iterator<Item = &str> {
    ENCODED_IMAGE.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

fn digest(encoded: &str) -> String {
    format!("{:.32x}", Sha256::digest(encoded))
}

/// Returns the media type and the bytes.
fn decode(encoded: &str) -> Option<(&'static str, Vec<u8>)> {
    let bytes = STANDARD_NO_PAD.decode(encoded.replace('-', "+").replace('_', "/")).ok()?;
    let media_type = match imagesize::image_type(&bytes).ok()? {
        ImageType::Png => "image/png",
        ImageType::Jpeg => "image/jpeg",
        ImageType::Gif => "image/gif",
        ImageType::Webp => "image/webp",
        _ => return None,
    };
    let size = imagesize::blob_size(&bytes).ok()?;
    (size.width.saturating_mul(size.height) <= MOST_PIXELS).then_some((media_type, bytes))
}

/// The trace or the conversation from which images are served.
#[derive(Clone, Copy)]
pub(crate) enum Album<'a> {
    Trace(TraceId),
    Conversation(&'a str),
}

impl Album<'_> {
    /// `text` is a message's parts or a tool's payload.
    pub(crate) fn thumbnails(self, text: &str) -> Markup {
        let shown: Vec<&str> =
            encoded_images(text).take(MOST_PER_MESSAGE).filter(|it| decode(it).is_some()).collect();
        html! {
            @if !shown.is_empty() { p.thumbnails { @for path in shown.into_iter().map(|encoded| self.path(&digest(encoded))) {
                a href=(path) title="Open it at its full size" { img src=(path) alt="An image in this message" loading="lazy"; }
            } } }
        }
    }

    fn path(self, digest: &str) -> String {
        match self {
            Self::Trace(id) => format!("{}/images/{digest}", links::trace(id)),
            Self::Conversation(id) => links::with(&format!("/conversations/-/images/{digest}"), [("id", id)]),
        }
    }
}

fn serve<'a>(texts: impl Iterator<Item = &'a str>, wanted: &str) -> Result<Response, Failure> {
    let found = texts.flat_map(encoded_images).find(|encoded| digest(encoded) == wanted).and_then(decode);
    let (media_type, bytes) = found.ok_or_else(|| Error::not_found("there is no such image"))?;
    Ok(([(header::CONTENT_TYPE, media_type)], bytes).into_response())
}

pub(crate) async fn of_trace(
    ui: Sources,
    Path((id, digest)): Path<(String, String)>,
) -> Result<Response, Failure> {
    let trace = ui.query.trace(id.parse()?).await?;
    // Each call resends the messages before it, and each need be searched only once.
    let mut seen = std::collections::HashSet::new();
    let messages =
        trace.messages.iter().flat_map(|list| &list.messages).filter(|it| seen.insert(it.parts.as_ptr()));
    let payloads = trace.counted_tool_calls.iter().flat_map(|call| [&call.arguments, &call.result]).flatten();
    serve(messages.map(|message| &*message.parts).chain(payloads.map(|text| &**text)), &digest)
}

pub(crate) async fn of_conversation(
    ui: Sources,
    Path((id, digest)): Path<(String, String)>,
    parameters: Parameters,
) -> Result<Response, Failure> {
    let conversation = ui.query.conversation(parameters.owned("id").unwrap_or(id)).await?;
    serve(conversation.messages.iter().filter_map(|said| Some(&*said.with_binary.as_ref()?.parts)), &digest)
}
