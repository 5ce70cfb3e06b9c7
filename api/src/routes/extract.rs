//! Reading a request's parameters and body, with failures in the API's own shape.

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Query, Request},
};
use http::{StatusCode, request::Parts};
use serde::de::DeserializeOwned;
use spanbook_collector::TooSlow;
use spanbook_schema::{Error, ErrorCode};

use crate::error::ApiError;

pub(crate) struct Parameters<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let read = Query::try_from_uri(&request.uri);
        Ok(Self(read.map_err(|rejection| Error::bad_request(rejection.body_text()))?.0))
    }
}

/// A JSON body under any content type, since `curl -d` names another.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let body = Bytes::from_request(request, state).await.map_err(|rejection| {
            let code = match rejection.status() {
                _ if TooSlow::behind(&rejection).is_some() => ErrorCode::Unavailable,
                StatusCode::PAYLOAD_TOO_LARGE => ErrorCode::TooLarge,
                _ => ErrorCode::BadRequest,
            };
            Error::new(code, rejection.body_text())
        })?;
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        let invalid = |error| Error::bad_request(format!("the JSON body is not as expected: {error}"));
        Ok(Self(serde_json::from_slice(json).map_err(invalid)?))
    }
}
