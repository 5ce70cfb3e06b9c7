//! One operation's requests to the API, and their replies as values or errors.

use axum::{
    body::{Body, Bytes},
    http::{Method, Response},
};
use serde::{Serialize, de::DeserializeOwned};
use spanbook_api::ErrorBody;
use spanbook_schema::{Error, query::read_json_reply};
use tokio::sync::OnceCell;

use super::{Client, JSON, transport::Transport};

pub(crate) struct Session {
    first: Transport,
    /// Finds who holds the data folder if its server stops. `None` where only that server will do.
    client: Option<Client>,
    /// Takes the place of a server that has stopped.
    successor: OnceCell<Transport>,
}

impl Session {
    pub(super) fn new(first: Transport, client: Option<Client>) -> Self {
        Self { first, client, successor: OnceCell::new() }
    }

    fn transport(&self) -> &Transport {
        self.successor.get().unwrap_or(&self.first)
    }

    pub(crate) fn has_server(&self) -> bool {
        matches!(self.transport(), Transport::Network { .. })
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.call(Method::GET, path, JSON, Bytes::new()).await
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.call(Method::POST, path, JSON, serde_json::json!(body).to_string().into()).await
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: Bytes,
    ) -> Result<T, Error> {
        read_json_reply(&whole(self.send(method, path, media_type, body).await?).await?)
    }

    /// Returns the body of a success, unread, or the server's own error.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: Bytes,
    ) -> Result<Body, Error> {
        Ok(self.respond(method, path, media_type, body).await?.into_body())
    }

    /// Like [`Self::send`], with the headers too.
    pub(crate) async fn respond(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: Bytes,
    ) -> Result<Response<Body>, Error> {
        let mut outcome = self.transport().exchange(method.clone(), path, media_type, body.clone()).await;
        // A request that may have arrived is never repeated, since it may have had its effect.
        if outcome.as_ref().is_err_and(|failure| failure.is_connect_failure)
            && let Some(client) = &self.client
            && !self.successor.initialized()
        {
            let successor = self.successor.get_or_try_init(|| client.find_transport()).await?;
            outcome = successor.exchange(method, path, media_type, body).await;
        }
        let response = outcome.map_err(|failure| failure.error)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let reply = whole(response.into_body()).await?;
        Err(serde_json::from_slice(&reply).map(|ErrorBody { error }| error).unwrap_or_else(|_| {
            Error::unavailable(format!("the server answered {status}"))
                .with_hint("check that the address is spanbook's HTTP port, with no path after it")
        }))
    }
}

pub(super) async fn whole(body: Body) -> Result<Bytes, Error> {
    let read = axum::body::to_bytes(body, usize::MAX).await;
    read.map_err(|error| Error::unavailable(format!("the server's reply broke off: {error}")))
}

/// `text` as one part of a URL's path.
pub(crate) fn path_segment(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
