//! A gRPC client that sends bytes as they are, well-formed or not.

use bytes::{Buf, BufMut};
use http_body_util::BodyExt;
use prost::Message;
use spanbook_otlp::Signal;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Endpoint,
};

pub(crate) const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
pub(crate) const SERVING: i32 = 1;

pub(crate) async fn export(
    url: &str,
    signal: Signal,
    request: Request<Vec<u8>>,
    compression: Option<CompressionEncoding>,
) -> Result<Vec<u8>, Status> {
    call(url, signal.grpc_path(), request, compression).await
}

pub(crate) async fn call(
    url: &str,
    path: &str,
    request: Request<Vec<u8>>,
    compression: Option<CompressionEncoding>,
) -> Result<Vec<u8>, Status> {
    let client = Grpc::new(Endpoint::from_shared(url.to_owned()).unwrap().connect().await.unwrap());
    let mut client = compression.into_iter().fold(client, Grpc::send_compressed);
    client.ready().await.unwrap();
    Ok(client.unary(request, path.parse().unwrap(), Raw).await?.into_inner())
}

/// The serving status that gRPC's health service gives for `service`.
pub(crate) async fn check_health(url: &str, service: &str) -> Result<i32, Code> {
    // The request and the reply each have one field, number 1, as protobuf's wrappers of plain values do.
    let request = Request::new(service.to_owned().encode_to_vec());
    let reply = call(url, HEALTH_CHECK, request, None).await.map_err(|status| status.code())?;
    Ok(i32::decode(&reply[..]).unwrap())
}

/// `message` behind gRPC's prefix, which says whether it is compressed and how long it is.
pub(crate) fn frame(is_compressed: bool, message: &[u8]) -> Vec<u8> {
    let length = u32::try_from(message.len()).unwrap().to_be_bytes();
    [&[u8::from(is_compressed)], &length[..], message].concat()
}

/// Exports traces with a body that the test has framed itself, and returns the status of the call.
pub(crate) async fn export_framed(url: &str, encoding: &str, body: Vec<u8>) -> Status {
    let client = reqwest::Client::builder().http2_prior_knowledge().no_proxy().tls_certs_only([]);
    let request = client.build().unwrap().post(format!("{url}{}", Signal::Traces.grpc_path()));
    let request = request.header("content-type", "application/grpc").header("grpc-encoding", encoding);
    let (head, body) = axum::http::Response::from(request.body(body).send().await.unwrap()).into_parts();
    let body = body.collect().await.unwrap();
    Status::from_header_map(body.trailers().unwrap_or(&head.headers)).expect("the reply has no status")
}

struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining()).into()))
    }
}
