//! The bodies of a unary gRPC call. Each is one message behind a prefix: a byte that says whether the
//! message is compressed, and four bytes for its length.

use std::convert::Infallible;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;

use crate::ingest::{Compression, IngestError, Payload};

const PREFIX_BYTES: usize = 5;
const ACCEPTED_ENCODINGS: [(&str, &str); 1] = [("grpc-accept-encoding", "gzip,deflate,zstd,identity")];

/// The one message of a request's body, decompressed.
pub(super) async fn message(mut body: Payload, headers: &HeaderMap) -> Result<Payload, IngestError> {
    let compression = Compression::named_by(headers, "grpc-encoding").map_err(IngestError::GrpcEncoding)?;
    let unreadable = |reason: String| Err(IngestError::Unreadable(reason));
    let Some((&[flag, length @ ..], rest)) = body.bytes.split_first_chunk::<PREFIX_BYTES>() else {
        return unreadable("it is too short to hold a gRPC message".to_owned());
    };
    let (announced, sent) = (u32::from_be_bytes(length) as usize, rest.len());
    if announced != sent {
        return unreadable(format!("it announces one gRPC message of {announced} bytes, but {sent} follow"));
    }
    body.bytes = body.bytes.slice(PREFIX_BYTES..);
    match (flag, compression) {
        (0, _) => Ok(body),
        (1, Compression::None) => {
            unreadable("its gRPC message is compressed, but grpc-encoding does not say how".to_owned())
        }
        (1, _) => body.decompress(compression).await,
        _ => unreadable(format!("the compression flag of its gRPC message is {flag}, and not 0 or 1")),
    }
}

/// A successful reply. These are small, so none is compressed.
pub(super) fn reply(message: &impl Message) -> Response {
    let message = message.encode_to_vec();
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let ok = (HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"));
    let frames = [Frame::data(Bytes::from(framed)), Frame::trailers(HeaderMap::from_iter([ok]))];
    let body = StreamBody::new(futures_util::stream::iter(frames.map(Ok::<_, Infallible>)));
    ([(header::CONTENT_TYPE, "application/grpc")], ACCEPTED_ENCODINGS, Body::new(body)).into_response()
}

pub(super) fn refusal(error: &IngestError) -> Response {
    let status = super::error_status(error.statuses().1, error.to_string(), error.is_retryable());
    (ACCEPTED_ENCODINGS, status.into_http::<Body>()).into_response()
}
