//! How a query travels over HTTP. The API reads a request, and the commands write one, by the same [`Route`].

use std::{fmt::Display, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;

/// The arguments of one query. Their type decides the type of the answer, and the route.
pub trait Arguments: Sized + 'static {
    type Answer: Serialize + DeserializeOwned + JsonSchema + Send + 'static;
    const ROUTE: Route<Self>;
}

/// Where an HTTP request carries a query's arguments. The method is POST for a body, and otherwise GET.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Nowhere,
    /// In place of `{id}` in the route's path.
    Path,
    QueryString,
    Body,
}

/// Makes the JSON Schema of one type, for the OpenAPI description.
pub type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

/// The HTTP route of the query whose arguments are a `T`.
pub struct Route<T> {
    pub path: &'static str,
    summary: &'static str,
    place: Place,
    schema: Option<MakeSchema>,
    write: fn(&T) -> String,
    read: fn(&[u8]) -> Result<T, Error>,
}

impl<T> Route<T> {
    /// A GET request whose parameters are the fields of `T`. None of them may be a list or an object.
    pub const fn get(path: &'static str, summary: &'static str) -> Self
    where
        T: Serialize + DeserializeOwned + JsonSchema,
    {
        let (write, read) = (write_query_string, read_query_string);
        Self { path, summary, place: Place::QueryString, schema: Some(T::json_schema), write, read }
    }

    /// A GET request that has `T` in place of `{id}` in its path.
    pub const fn get_by_id(path: &'static str, summary: &'static str) -> Self
    where
        T: Display + FromStr<Err = Error>,
    {
        let read = |id: &[u8]| String::from_utf8_lossy(id).parse();
        Self { path, summary, place: Place::Path, schema: None, write: T::to_string, read }
    }

    /// A GET request whose query string is ignored.
    pub const fn get_without_parameters(path: &'static str, summary: &'static str) -> Self
    where
        T: Default,
    {
        let (write, read) = (|_: &T| String::new(), |_: &[u8]| Ok(T::default()));
        Self { path, summary, place: Place::Nowhere, schema: None, write, read }
    }

    /// A POST request whose body is `T` as JSON.
    pub const fn post(path: &'static str, summary: &'static str) -> Self
    where
        T: Serialize + DeserializeOwned + JsonSchema,
    {
        let schema: MakeSchema = SchemaGenerator::subschema_for::<T>;
        let write = |body: &T| serde_json::json!(body).to_string();
        Self { path, summary, place: Place::Body, schema: Some(schema), write, read: read_json_body }
    }

    /// For arguments that serde cannot write and read by itself, such as a parameter that may be repeated.
    pub const fn with_encoding(self, write: fn(&T) -> String, read: fn(&[u8]) -> Result<T, Error>) -> Self {
        Self { write, read, ..self }
    }
}

/// What a client must send to ask a query.
#[derive(Debug, PartialEq, Eq)]
pub struct HttpRequest {
    /// The route's path, in which `{id}` is not filled in yet.
    pub path: &'static str,
    pub place: Place,
    /// The id, the query string or the body.
    pub arguments: String,
}

impl HttpRequest {
    pub fn of<T: Arguments>(arguments: &T) -> Self {
        let Route { path, place, write, .. } = T::ROUTE;
        Self { path, place, arguments: write(arguments) }
    }
}

type ReadRequest<R> = Box<dyn Fn(&[u8]) -> Result<R, Error> + Send + Sync>;

/// What a server needs to serve and describe a query, whatever the type of its arguments. `R` is the type of
/// the request that it reads.
pub struct ServedRoute<R> {
    pub path: &'static str,
    pub summary: &'static str,
    pub place: Place,
    /// Describes the parameters or the body.
    pub arguments_schema: Option<MakeSchema>,
    pub answer_schema: MakeSchema,
    /// Reads the id, the query string or the body.
    pub read: ReadRequest<R>,
}

impl<R: 'static> ServedRoute<R> {
    pub(super) fn of<T: Arguments>(make_request: fn(T) -> R) -> Self {
        let Route { path, summary, place, schema, read, .. } = T::ROUTE;
        Self {
            path,
            summary,
            place,
            arguments_schema: schema,
            answer_schema: SchemaGenerator::subschema_for::<T::Answer>,
            read: Box::new(move |arguments| read(arguments).map(make_request)),
        }
    }
}

pub fn write_query_string<T: Serialize>(parameters: &T) -> String {
    serde_urlencoded::to_string(parameters).expect("no parameter is a list or an object")
}

pub fn read_query_string<T: DeserializeOwned>(query_string: &[u8]) -> Result<T, Error> {
    let deserializer = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query_string));
    serde_path_to_error::deserialize(deserializer)
        .map_err(|error| Error::bad_request(format!("Failed to deserialize query string: {error}")))
}

/// A byte order mark, which some Windows programs write first, is skipped.
pub fn read_json_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(json)
        .map_err(|error| Error::bad_request(format!("the JSON body is not as expected: {error}")))
}
