//! The answer to any query, on its way from a store to the caller, who knows its type.

use std::any::{Any, type_name};

use serde::{Serialize, de::DeserializeOwned};

use super::{for_pages::PageQuery, route::Arguments};
use crate::Error;

/// Within one process an answer stays a Rust value. It becomes JSON only to cross HTTP.
pub struct Answer(Content);

enum Content {
    Value(Box<dyn AnyValue>),
    Json(Vec<u8>),
    /// It never crosses HTTP.
    Local(Box<dyn Any + Send>),
}

trait AnyValue: Any + Send {
    fn to_json(&self) -> serde_json::Result<Vec<u8>>;
}

impl<T: Serialize + Send + 'static> AnyValue for T {
    fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self)
    }
}

impl Answer {
    /// The answer to the query whose arguments are a `T`.
    pub fn to<T: Arguments>(value: T::Answer) -> Self {
        Self(Content::Value(Box::new(value)))
    }

    pub fn for_page<T: PageQuery>(value: T::Answer) -> Self {
        Self(Content::Local(Box::new(value)))
    }

    /// An answer that is JSON already, such as a server's reply.
    pub fn from_json(json: impl Into<Vec<u8>>) -> Self {
        Self(Content::Json(json.into()))
    }

    pub fn into_json(self) -> Result<Vec<u8>, Error> {
        match self.0 {
            Content::Json(json) => Ok(json),
            Content::Local(_) => Err(wrong_type::<Vec<u8>>()),
            Content::Value(value) => value.to_json().map_err(|error| {
                Error::unavailable(format!("a bug in spanbook kept the answer from being sent: {error}"))
            }),
        }
    }

    pub fn into_value<T: DeserializeOwned + 'static>(self) -> Result<T, Error> {
        match self.0 {
            Content::Json(json) => read_json_reply(&json),
            _ => self.into_local(),
        }
    }

    pub(super) fn into_local<T: 'static>(self) -> Result<T, Error> {
        let value: Box<dyn Any> = match self.0 {
            Content::Json(_) => return Err(wrong_type::<T>()),
            Content::Value(value) => value,
            Content::Local(value) => value,
        };
        value.downcast().map(|value| *value).map_err(|_| wrong_type::<T>())
    }
}

fn wrong_type<T>() -> Error {
    Error::unavailable(format!("a bug in spanbook: the store's answer is not a {}", type_name::<T>()))
}

pub fn read_json_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(reply).map_err(|error| {
        Error::unavailable(format!("the server's reply is not as expected: {error}"))
            .with_hint("check that it is a spanbook of the same version")
    })
}
