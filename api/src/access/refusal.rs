//! A refusal at the gate, in the shape that the caller's protocol has for errors.

use axum::{
    Json,
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderValue, Method, StatusCode, header, request::Parts};
use serde_json::json;
use spanbook_collector::{Collector, RETRY_AFTER, grpc_error_status, otlp_http_error_reply};
use spanbook_otlp::Signal;
use spanbook_schema::{Error, ErrorCode};
use tonic::Code;

use super::{
    Gate, Port,
    browser::{asks_for_a_page, header_contains},
    otlp_signal,
};
use crate::error::{ErrorBody, status_of};

/// JSON-RPC leaves this code to servers.
const SERVER_ERROR: i32 = -32000;

pub(super) fn refuse(collector: &Collector, gate: &Gate, request: &Parts, error: Error) -> Response {
    let port = gate.port;
    let code = match error.code {
        ErrorCode::Unauthenticated => Code::Unauthenticated,
        ErrorCode::RateLimited => Code::ResourceExhausted,
        ErrorCode::Unavailable => Code::Unavailable,
        _ => Code::PermissionDenied,
    };
    let is_retryable = matches!(code, Code::ResourceExhausted | Code::Unavailable);
    let (status, message) = (status_of(&error), error.in_one_line());
    let path = request.uri.path();
    let signal = match port {
        Port::Grpc => Signal::ALL.into_iter().find(|signal| signal.grpc_path() == path),
        Port::Http | Port::Local => otlp_signal(path),
    };
    if let Some(signal) = signal.filter(|_| request.method == Method::POST) {
        collector.note_refusal(signal, &message);
    }

    if port == Port::Grpc && header_contains(request, header::CONTENT_TYPE, "application/grpc") {
        return grpc_error_status(code, message, is_retryable).into_http();
    }
    if status == StatusCode::UNAUTHORIZED && port == Port::Http && asks_for_a_page(request) {
        let target = request.uri.path_and_query().filter(|_| request.method == Method::GET);
        let next = target.map_or("/", |target| target.as_str());
        let next: String = url::form_urlencoded::byte_serialize(next.as_bytes()).collect();
        return Redirect::to(&format!("/login?next={next}")).into_response();
    }
    let mut response = if signal.is_some() {
        otlp_http_error_reply(&request.headers, status, code, message)
    } else if let Some(error_page) = gate.error_page_for(request) {
        error_page(error)
    } else if path == "/mcp" {
        let error = json!({ "code": SERVER_ERROR, "message": message, "data": error });
        (status, Json(json!({ "jsonrpc": "2.0", "id": null, "error": error }))).into_response()
    } else {
        (status, Json(ErrorBody { error })).into_response()
    };
    if is_retryable {
        response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER.as_secs().into());
    } else if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Bearer realm=\"spanbook\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}
