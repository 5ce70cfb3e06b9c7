//! OTLP/gRPC. tonic does the framing and compression, but hands over bytes: its own decoding would
//! answer bad data with INTERNAL, and refuse a whole request over one byte of invalid text.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::{Buf, Bytes};
use http::{HeaderMap, StatusCode, header};
use prost::Message;
use spanbook_schema::otlp::{Encoding, Signal};
use tonic::{
    Code, Status,
    codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder},
    server::Grpc,
};
use tonic_types::{ErrorDetails, StatusExt};

use super::ExportResponse;
use crate::{
    Caller, Collector,
    ingest::{IngestError, RETRY_AFTER},
};

pub(crate) fn router() -> Router<Arc<Collector>> {
    let router = Signal::ALL.into_iter().fold(Router::new(), |router, signal| {
        router.route(
            signal.grpc_path(),
            post(move |State(collector), request| export(collector, signal, request)),
        )
    });
    router.fallback(no_such_method)
}

async fn export(collector: Arc<Collector>, signal: Signal, request: Request) -> Response {
    let (head, body) = request.into_parts();
    collector.watch_for_a_loop(&head.headers);
    let ingest = &collector.ingest;
    let refuse = |error: IngestError| {
        ingest.note_refusal(signal, &error);
        status(error.statuses().1, error.to_string(), error.is_retryable())
    };
    let frames = match ingest.receive(body, &head.headers).await {
        Ok(frames) => frames,
        Err(error) => return refuse(error).into_http(),
    };
    let writer =
        &head.extensions.get::<Caller>().and_then(|caller| super::audit_writer(&head.headers, caller));
    let request = Request::from_parts(head, Body::from(frames.bytes.clone()));
    let mut frames = Some(frames);
    let service = tower::service_fn(|request: tonic::Request<Bytes>| {
        let frames = frames.take().expect("a unary method is called once");
        async move {
            let payload = frames.replace(request.into_inner()).map_err(refuse)?;
            let receipt =
                ingest.accept(signal, Encoding::Protobuf, payload, writer.clone()).await.map_err(refuse)?;
            Ok(tonic::Response::new(ExportResponse::from(receipt)))
        }
    });
    let mut grpc = Grpc::new(Undecoded)
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Zstd)
        .max_decoding_message_size(ingest.max_request_bytes());
    let response = grpc.unary(service, request).await;
    // tonic's own refusals get the codes that OTLP asks for. Clients would retry OUT_OF_RANGE for ever.
    match Status::from_header_map(response.headers()).filter(|_| frames.is_some()) {
        Some(status) if matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted) => {
            refuse(IngestError::TooLarge(ingest.max_request_bytes())).into_http()
        }
        Some(status) if status.code() == Code::Internal => {
            refuse(IngestError::Unreadable(status.message().to_owned())).into_http()
        }
        Some(status) => {
            ingest.note_refusal(signal, &status.message());
            response.map(Body::new)
        }
        None => response.map(Body::new),
    }
}

pub(crate) fn status(code: Code, message: String, is_retryable: bool) -> Status {
    if is_retryable {
        return Status::with_error_details(code, message, ErrorDetails::with_retry_info(Some(RETRY_AFTER)));
    }
    Status::new(code, message)
}

async fn no_such_method(headers: HeaderMap) -> Response {
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        return Status::unimplemented("this port serves OTLP's three Export methods").into_http();
    }
    let advice = "this is spanbook's gRPC port: send OTLP/HTTP to its HTTP port, 4318 by default\n";
    (StatusCode::NOT_FOUND, advice).into_response()
}

#[derive(Clone, Copy)]
struct Undecoded;

impl Codec for Undecoded {
    type Encode = ExportResponse;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Undecoded {
    type Item = ExportResponse;
    type Error = Status;

    fn encode(&mut self, response: ExportResponse, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        response.encode(out).map_err(|error| Status::unavailable(error.to_string()))
    }
}

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
