//! Where each signal goes, and through which proxy. No error here quotes an address: it may hold a key.

use std::path::PathBuf;

use hyper_util::client::proxy::matcher::Matcher;
use spanbook_otlp::Signal;
use url::Url;

use super::{Protocol, UpstreamConfig};
use crate::secret::basic_credentials;

const NO_ENDPOINT: &str = "no endpoint is set";

pub(crate) struct Proxy {
    pub(crate) url: Url,
    /// The value for `Proxy-Authorization`.
    pub(crate) authorization: Option<http::HeaderValue>,
}

impl UpstreamConfig {
    /// The `http` or `https` URL that takes `signal`.
    pub(crate) fn url(&self, signal: Signal) -> Result<Url, String> {
        if let Some(endpoint) = self.own_endpoint(signal) {
            return parse_url(endpoint, self.protocol());
        }
        let mut url = parse_url(self.endpoint.as_ref().ok_or(NO_ENDPOINT)?.expose(), self.protocol())?;
        if self.protocol().is_otlp_http() {
            url.set_path(&format!("{}/v1/{signal}", url.path().trim_end_matches('/')));
        }
        Ok(url)
    }

    /// The file that takes `signal`. A file holds one signal, so if `endpoint` names a file and not a
    /// folder, the first signal goes there and the others beside it.
    pub(crate) fn path(&self, signal: Signal) -> Result<PathBuf, String> {
        if let Some(endpoint) = self.own_endpoint(signal) {
            return parse_path(endpoint);
        }
        let path = parse_path(self.endpoint.as_ref().ok_or(NO_ENDPOINT)?.expose())?;
        Ok(match path.extension().and_then(|extension| extension.to_str()) {
            Some("jsonl" | "json" | "ndjson") if self.signals().first() == Some(&signal) => path,
            Some(extension @ ("jsonl" | "json" | "ndjson")) => {
                path.with_extension(format!("{signal}.{extension}"))
            }
            _ => path.join(format!("{signal}.jsonl")),
        })
    }

    /// Returns the signal whose path `endpoint` already ends in. That path would be added a second time.
    pub(crate) fn doubled_path(&self) -> Option<Signal> {
        let url = parse_url(self.endpoint.as_ref()?.expose(), self.protocol()).ok()?;
        Signal::ALL.into_iter().find(|signal| self.protocol().is_otlp_http() && ends_in(&url, *signal))
    }

    /// Returns the proxy from the `proxy` setting, or else the one that `HTTP_PROXY`, `HTTPS_PROXY`,
    /// `ALL_PROXY` and `NO_PROXY` give for `url`.
    pub(crate) fn proxy_for(&self, url: &Url) -> Option<Proxy> {
        if let Some(proxy) = &self.proxy {
            let url = parse_proxy(proxy.expose()).ok()??;
            let authorization = basic_credentials(&url).and_then(|key| format!("Basic {key}").parse().ok());
            return Some(Proxy { url, authorization });
        }
        let origin = format!("{}://{}", url.scheme(), host_and_port(url));
        let found = Matcher::from_env().intercept(&origin.parse().ok()?)?;
        Some(Proxy { url: found.uri().to_string().parse().ok()?, authorization: found.basic_auth().cloned() })
    }
}

impl Proxy {
    pub(crate) fn origin(&self) -> String {
        format!("{}://{}", self.url.scheme(), host_and_port(&self.url))
    }
}

pub(crate) fn host_and_port(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port_or_known_default().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

pub(super) fn ends_in(url: &Url, signal: Signal) -> bool {
    url.path().trim_end_matches('/').rsplit('/').next() == Some(signal.name())
}

pub(super) fn parse_url(text: &str, protocol: Protocol) -> Result<Url, String> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let parse = |scheme: &str| {
        Url::parse(&format!("{scheme}://{rest}")).map_err(|error| format!("not a URL: {error}"))
    };
    match (scheme.to_lowercase().as_str(), protocol) {
        ("http", _) => parse("http"),
        ("https", _) | ("grpcs", Protocol::Grpc) => parse("https"),
        ("grpc", Protocol::Grpc) => {
            let mut url = parse("http")?;
            let _ = url.set_port(parse("grpc")?.port().or(Some(4317)));
            Ok(url)
        }
        (_, Protocol::Grpc) => Err("must start with grpcs://, or with grpc:// for no TLS".into()),
        ("grpc" | "grpcs", _) => Err(format!("is a gRPC address, but the protocol is {}", protocol.name())),
        _ => Err("must start with http:// or https://".into()),
    }
}

pub(super) fn parse_path(text: &str) -> Result<PathBuf, String> {
    match text.strip_prefix("file://") {
        Some("") => Err("names no folder".into()),
        Some(path) => Ok(crate::secret::decoded(path).into()),
        None if text.is_empty() || text.contains("://") => Err("must be the path of a folder".into()),
        None if text.starts_with('~') => {
            Err("starts with ~, which only a shell expands; write ${HOME}".into())
        }
        None => Ok(text.into()),
    }
}

/// `None` stands for a direct connection.
pub(super) fn parse_proxy(text: &str) -> Result<Option<Url>, String> {
    match text.trim() {
        "" | "none" => Ok(None),
        url => parse_url(url, Protocol::HttpProtobuf).map(Some).map_err(|error| error + r#", or be "none""#),
    }
}
