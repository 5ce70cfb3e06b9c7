//! The one shape of the API's errors, also for requests that never reach a handler.

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Request},
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, Uri, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spanbook_schema::{Error, ErrorCode};

use crate::ingest::RETRY_AFTER;

pub(crate) type Reply<T> = Result<Json<T>, ApiError>;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Error,
}

pub(crate) struct ApiError(Error);

impl<E: Into<Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.0.code {
            // A query past its limits would fail the same way again, so it is the client's to change.
            ErrorCode::BadRequest | ErrorCode::BadQuery | ErrorCode::TimedOut | ErrorCode::OutOfMemory => {
                StatusCode::BAD_REQUEST
            }
            ErrorCode::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorCode::Conflict => StatusCode::CONFLICT,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            ErrorCode::CatchingUp | ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = (status, Json(ErrorBody { error: self.0 })).into_response();
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER.as_secs().into());
        }
        response
    }
}

pub(super) async fn wrong_method(method: Method, uri: Uri) -> Response {
    let error = Error::bad_request(format!("{} does not take {method}", uri.path()));
    let error = error.with_hint("the Allow header lists what it takes");
    (StatusCode::METHOD_NOT_ALLOWED, Json(ErrorBody { error })).into_response()
}

/// A JSON body under any content type, since `curl -d` names another.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let body = Bytes::from_request(request, state).await.map_err(|rejection| {
            let is_too_large = rejection.status() == StatusCode::PAYLOAD_TOO_LARGE;
            Error::new(
                if is_too_large { ErrorCode::TooLarge } else { ErrorCode::BadRequest },
                rejection.body_text(),
            )
        })?;
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        let invalid = |error| Error::bad_request(format!("the JSON body is not as expected: {error}"));
        Ok(Self(serde_json::from_slice(json).map_err(invalid)?))
    }
}
