//! The answer to any query, on its way from a store to the caller, who knows its type.

use std::any::{Any, type_name};

use serde::{Serialize, de::DeserializeOwned};

use super::route::Arguments;
use crate::Error;

/// Within one process an answer stays a Rust value. It becomes JSON only to cross HTTP.
pub struct Answer(Content);

enum Content {
    Value(Box<dyn AnyValue>),
    Json(Vec<u8>),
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

    /// An answer that is JSON already, such as a server's reply.
    pub fn from_json(json: impl Into<Vec<u8>>) -> Self {
        Self(Content::Json(json.into()))
    }

    pub fn into_json(self) -> Result<Vec<u8>, Error> {
        match self.0 {
            Content::Json(json) => Ok(json),
            Content::Value(value) => value.to_json().map_err(|error| {
                Error::unavailable(format!("a bug in spanbook kept the answer from being sent: {error}"))
            }),
        }
    }

    pub fn into_value<T: DeserializeOwned + 'static>(self) -> Result<T, Error> {
        match self.0 {
            Content::Json(json) => read_json_reply(&json),
            Content::Value(value) => match (value as Box<dyn Any>).downcast() {
                Ok(value) => Ok(*value),
                Err(_) => Err(Error::unavailable(format!(
                    "a bug in spanbook: the store's answer is not a {}",
                    type_name::<T>()
                ))),
            },
        }
    }
}

pub fn read_json_reply<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(reply).map_err(|error| {
        Error::unavailable(format!("the server's reply is not as expected: {error}"))
            .with_hint("check that it is a spanbook of the same version")
    })
}
