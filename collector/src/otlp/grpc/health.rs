//! gRPC's standard health check, by which Kubernetes and load balancers probe a port. It says what
//! `/healthz` says, and likewise needs no token.

use std::sync::Arc;

use axum::{body::Body, extract::State, response::Response};
use http::HeaderMap;
use prost::Message;
use spanbook_otlp::Signal;
use tonic::Status;

use super::framing;
use crate::{
    Collector,
    ingest::{Budget, IngestError},
};

/// The path of gRPC's health check.
pub const PATH: &str = "/grpc.health.v1.Health/Check";

/// A request holds only the name of a service.
const MAX_REQUEST_BYTES: usize = 1 << 10;

const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;

#[derive(Message)]
struct HealthCheckRequest {
    /// Empty for the server as a whole.
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) async fn check(collector: State<Arc<Collector>>, headers: HeaderMap, body: Body) -> Response {
    let service = match read_request(&headers, body).await {
        Ok(request) => request.service,
        Err(IngestError::TooLarge(limit)) => {
            return Status::resource_exhausted(format!("a health check has at most {limit} bytes"))
                .into_http();
        }
        Err(error) => return framing::refusal(&error),
    };
    let method = format!("/{service}/Export");
    if !service.is_empty() && Signal::ALL.iter().all(|signal| signal.grpc_path() != method) {
        let message = format!("there is no service {service:?}: leave the name empty to check the server");
        return Status::not_found(message).into_http();
    }
    let status = if collector.store.health().is_ok() { SERVING } else { NOT_SERVING };
    framing::reply(&HealthCheckResponse { status })
}

async fn read_request(headers: &HeaderMap, body: Body) -> Result<HealthCheckRequest, IngestError> {
    // With a budget of its own, a probe is answered under overload, and takes nothing from senders.
    let body = Budget::for_one_request(MAX_REQUEST_BYTES).receive(body).await?;
    let message = framing::message(body, headers).await?;
    HealthCheckRequest::decode(message.bytes).map_err(|error| IngestError::Unreadable(error.to_string()))
}
