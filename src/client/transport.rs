//! How a request reaches the API: over the network or within this process.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{Method, Request, Response, header},
};
use reqwest::Url;
use spanbook_api::Api;
use spanbook_schema::{Error, root_cause};
use tokio::sync::OwnedMutexGuard;
use tower::ServiceExt;

use super::JSON;

pub(super) enum Transport {
    Network { http: reqwest::Client, base: Url, token: Option<String> },
    InProcess { api: Arc<Api>, _store_guard: OwnedMutexGuard<()> },
}

/// Why a request got no reply at all.
pub(super) struct NoReply {
    pub(super) error: Error,
    /// No connection to the server was made, so the request cannot have had an effect.
    pub(super) is_connect_failure: bool,
}

impl Drop for Transport {
    fn drop(&mut self) {
        if let Self::InProcess { api, .. } = self {
            api.store().close();
        }
    }
}

impl Transport {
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
        Ok(Self::Network { http, base, token })
    }

    pub(super) async fn in_process(api: Arc<Api>, store_guard: OwnedMutexGuard<()>) -> Self {
        let store = Arc::clone(api.store());
        let transport = Self::InProcess { api, _store_guard: store_guard };
        store.finish_analysis().await;
        transport
    }

    /// Succeeds on any reply, to a request that costs the server nothing.
    pub(super) async fn ping(&self) -> Result<(), Error> {
        let outcome = self.exchange(Method::OPTIONS, "/healthz", JSON, Bytes::new()).await;
        outcome.map(drop).map_err(|failure| failure.error)
    }

    /// Returns the reply, whatever its status.
    pub(super) async fn exchange(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: Bytes,
    ) -> Result<Response<Body>, NoReply> {
        match self {
            Self::InProcess { api, .. } => {
                let request =
                    Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media_type);
                let request = request.body(Body::from(body)).map_err(|error| NoReply {
                    error: Error::bad_request(error.to_string()),
                    is_connect_failure: false,
                })?;
                Ok(api.in_process_routes().oneshot(request).await.unwrap_or_else(|never| match never {}))
            }
            Self::Network { http, base, token } => {
                let url = format!("{}{path}", base.as_str().trim_end_matches('/'));
                let mut request =
                    http.request(method, url).header(header::CONTENT_TYPE, media_type).body(body);
                if let Some(token) = token {
                    request = request.bearer_auth(token);
                }
                let response = request.send().await.map_err(|error| NoReply {
                    error: unreachable(base, &error),
                    is_connect_failure: error.is_connect(),
                })?;
                Ok(Response::from(response).map(Body::new))
            }
        }
    }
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
