//! Reading a request's parameters and body, with failures in the API's own shape.

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
};
use http::{StatusCode, request::Parts};
use serde::de::DeserializeOwned;
use spanbook_collector::TooSlow;
use spanbook_schema::{
    Error, ErrorCode,
    query::route::{read_json_body, read_query_string},
};

use crate::error::ApiError;

pub(crate) struct Parameters<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(read_query_string(request.uri.query().unwrap_or_default().as_bytes())?))
    }
}

/// A JSON body under any content type, since `curl -d` names another.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        Ok(Self(read_json_body(&read_body(request).await?)?))
    }
}

/// Reads a whole body, up to the route's limit on its size.
pub(super) async fn read_body(request: Request) -> Result<Bytes, Error> {
    Bytes::from_request(request, &()).await.map_err(|rejection| {
        let code = match rejection.status() {
            _ if TooSlow::find_in(&rejection).is_some() => ErrorCode::Unavailable,
            StatusCode::PAYLOAD_TOO_LARGE => ErrorCode::TooLarge,
            _ => ErrorCode::BadRequest,
        };
        Error::new(code, rejection.body_text())
    })
}
