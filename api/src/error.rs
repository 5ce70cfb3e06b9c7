//! The one shape of the API's errors, also for requests that never reach a handler.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, Uri, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use spanbook_collector::RETRY_AFTER;
use spanbook_schema::Error;

pub(crate) type JsonReply<T> = Result<Json<T>, ApiError>;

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
        let status = status_of(&self.0);
        let mut response = (status, Json(ErrorBody { error: self.0 })).into_response();
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER.as_secs().into());
        }
        response
    }
}

pub(crate) fn status_of(error: &Error) -> StatusCode {
    StatusCode::from_u16(error.code.http_status()).expect("each code has a real status")
}

pub(crate) async fn wrong_method(method: Method, uri: Uri) -> Response {
    let error = Error::bad_request(format!("{} does not take {method}", uri.path()));
    let error = error.with_hint("the Allow header lists what it takes");
    (StatusCode::METHOD_NOT_ALLOWED, Json(ErrorBody { error })).into_response()
}
