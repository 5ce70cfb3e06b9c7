//! [`Query`] over the HTTP API.

use axum::{body::Bytes, http::Method};
use serde::{Serialize, de::DeserializeOwned};
use spanbook_schema::{
    Error, Reply,
    query::{
        Answer, CurrentStatus, Query, Request, Search, Status,
        route::{HttpRequest, Place},
    },
};

use super::{Client, JSON, path_segment, session::whole};

impl Client {
    pub(crate) fn get<T: DeserializeOwned>(&self, path: String) -> Reply<'_, T> {
        Box::pin(async move { self.connect().await?.get(&path).await })
    }

    pub(crate) fn post<T: DeserializeOwned>(
        &self,
        path: String,
        body: impl Serialize + Send + Sync + 'static,
    ) -> Reply<'_, T> {
        Box::pin(async move { self.connect().await?.post(&path, &body).await })
    }
}

impl Query for Client {
    fn ask(&self, request: Request) -> Reply<'_, Answer> {
        Box::pin(async move {
            let session = self.connect().await?;
            let http = request.to_http().ok_or_else(|| Error::bad_request("only the web UI can ask this"))?;
            let (method, target, body) = encode(http);
            let answer = Answer::from_json(whole(session.send(method, &target, JSON, body).await?).await?);
            if matches!(request, Request::Status(_)) && !session.has_server() {
                // This process answered its own request, and its counters are not a server's.
                return Ok(Answer::to::<CurrentStatus>(Status { server: None, ..answer.into_value()? }));
            }
            Ok(answer)
        })
    }
}

/// Returns the method, the path with its query string, and the body.
fn encode(HttpRequest { path, place, arguments }: HttpRequest) -> (Method, String, Bytes) {
    match place {
        Place::Nowhere => (Method::GET, path.to_owned(), Bytes::new()),
        Place::Path => (Method::GET, path.replace("{id}", &path_segment(&arguments)), Bytes::new()),
        Place::QueryString => (Method::GET, format!("{path}?{arguments}"), Bytes::new()),
        Place::Body => (Method::POST, path.to_owned(), arguments.into()),
    }
}

pub(crate) fn search_path(search: &Search) -> String {
    let (_, target, _) = encode(HttpRequest::of(search));
    target
}
