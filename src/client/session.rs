//! Requests to the API, over the network or within this process.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{Method, Request, Response, header},
};
use reqwest::Url;
use serde::{Serialize, de::DeserializeOwned};
use spanbook_collector::{Collector, api::ErrorBody};
use spanbook_schema::{Error, root_cause};
use tokio::sync::OwnedMutexGuard;
use tower::ServiceExt;

pub(crate) struct Session(Transport);

enum Transport {
    Network { http: reqwest::Client, base: Url, token: Option<String> },
    InProcess { collector: Arc<Collector>, _turn: OwnedMutexGuard<()> },
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Transport::InProcess { collector, .. } = &self.0 {
            collector.store().close();
        }
    }
}

impl Session {
    pub(super) fn over_network(url: &str, token: Option<String>) -> Result<Self, Error> {
        let base =
            Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                Error::bad_request("--url is not an HTTP address").with_hint("write it as http://host:4318")
            })?;
        let mut builder = reqwest::Client::builder().connect_timeout(Duration::from_secs(10));
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()) {
            builder = builder.no_proxy();
        }
        if base.scheme() == "http" {
            // Reading the system's certificates is slow, and fails where there are none.
            builder = builder.tls_certs_only([]);
        }
        let http =
            builder.build().map_err(|error| Error::unavailable(format!("cannot set up HTTP: {error}")))?;
        Ok(Self(Transport::Network { http, base, token }))
    }

    pub(super) async fn in_process(collector: Arc<Collector>, turn: OwnedMutexGuard<()>) -> Self {
        let store = Arc::clone(collector.store());
        let session = Self(Transport::InProcess { collector, _turn: turn });
        store.finish_analysis().await;
        session
    }

    pub(crate) fn has_server(&self) -> bool {
        matches!(self.0, Transport::Network { .. })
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
        let reply = whole(self.send(method, path, media_type, body).await?).await?;
        serde_json::from_slice(&reply).map_err(|error| {
            Error::unavailable(format!("the server's reply is not as expected: {error}"))
                .with_hint("check that it is a spanbook of the same version")
        })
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
        let response = match &self.0 {
            Transport::InProcess { collector, .. } => {
                let request =
                    Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media_type);
                let request =
                    request.body(Body::from(body)).map_err(|error| Error::bad_request(error.to_string()))?;
                collector.api().oneshot(request).await.unwrap_or_else(|never| match never {})
            }
            Transport::Network { http, base, token } => {
                let url = format!("{}{path}", base.as_str().trim_end_matches('/'));
                let mut request =
                    http.request(method, url).header(header::CONTENT_TYPE, media_type).body(body);
                if let Some(token) = token {
                    request = request.bearer_auth(token);
                }
                Response::from(request.send().await.map_err(|error| unreachable(base, &error))?)
                    .map(Body::new)
            }
        };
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

pub(crate) const JSON: &str = "application/json";

pub(super) async fn whole(body: Body) -> Result<Bytes, Error> {
    let read = axum::body::to_bytes(body, usize::MAX).await;
    read.map_err(|error| Error::unavailable(format!("the server's reply broke off: {error}")))
}

fn unreachable(base: &Url, error: &reqwest::Error) -> Error {
    let cause = root_cause(error);
    let hint = if cause.contains("CaUsedAsEndEntity") {
        "its certificate is marked as an authority; make one with basicConstraints=critical,CA:FALSE"
    } else if cause.contains("certificate") {
        "check the host's name, and name a private authority in SSL_CERT_FILE"
    } else if cause.contains("invalid HTTP version") {
        "if the server has TLS, start the address with https://"
    } else {
        "check that the server runs there"
    };
    Error::unavailable(format!("cannot reach {}: {cause}", base.origin().ascii_serialization()))
        .with_hint(hint)
}

/// `text` as one part of a URL's path.
pub(crate) fn path_segment(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub(super) fn with_parameters(path: &str, parameters: &impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(parameters).expect("the parameters are flat"))
}
