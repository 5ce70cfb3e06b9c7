//! OTLP/gRPC. The one message of a call is framed here, because tonic's client would encode and
//! compress it on an async thread.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use spanbook_otlp::Signal;
use tonic::{
    Code, Status,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tonic_types::StatusExt;
use tower::ServiceExt;
use url::Url;

use super::{Body, CONNECT_TIMEOUT, MAX_REPLY_BYTES, read_pem, reply, root_cause, unreachable};
use crate::{
    Accepted, ExportError, Fault, UpstreamConfig,
    config::{Proxy, host_and_port},
};

/// A message's frame starts with one byte that flags compression, and four that give its length.
const FRAME_HEADER_BYTES: usize = 5;

pub(super) struct GrpcClient {
    channel: Channel,
    refuses_gzip: AtomicBool,
}

impl GrpcClient {
    pub(super) fn new(config: &UpstreamConfig, url: &Url, proxy: Option<Proxy>) -> Result<Self, String> {
        let mut endpoint = Endpoint::from_shared(format!("{}://{}", url.scheme(), host_and_port(url)))
            .map_err(|error| root_cause(&error))?
            .connect_timeout(CONNECT_TIMEOUT)
            // Without pings, every retry would go down the same dead connection.
            .http2_keep_alive_interval(config.timeout())
            .keep_alive_timeout(config.timeout());
        if url.scheme() == "https" {
            let with_tls = endpoint.tls_config(tls(config, url)?);
            endpoint = with_tls.map_err(|error| format!("cannot set up TLS: {}", root_cause(&error)))?;
        }
        let channel = match proxy {
            None => endpoint.connect_lazy(),
            Some(proxy) => endpoint.connect_with_connector_lazy(tunnel(proxy)?),
        };
        Ok(Self { channel, refuses_gzip: AtomicBool::new(false) })
    }

    /// Many gRPC servers have no decompressor. Once one has said so, it gets plain messages.
    pub(super) fn refuses_gzip(&self) -> bool {
        self.refuses_gzip.load(Ordering::Relaxed)
    }

    pub(super) async fn call(
        &self,
        headers: HeaderMap,
        signal: Signal,
        body: Body,
    ) -> Result<Accepted, ExportError> {
        let request = request(headers, signal, &body)?;
        let response = self.channel.clone().oneshot(request).await.map_err(|error| unreachable(&error))?;
        let (head, mut frames) = response.into_parts();
        let (mut message, mut status) = (Vec::new(), Status::from_header_map(&head.headers));
        while status.is_none()
            && message.len() < MAX_REPLY_BYTES
            && let Some(frame) = frames.frame().await
        {
            match frame.map_err(|error| unreachable(&error))?.into_data() {
                Ok(data) => message.extend_from_slice(&data),
                Err(frame) => status = frame.trailers_ref().and_then(Status::from_header_map),
            }
        }
        match status {
            Some(status) if status.code() == Code::Ok => {
                Ok(reply::accepted(message.get(FRAME_HEADER_BYTES..).unwrap_or_default()))
            }
            Some(status) => {
                if status.code() == Code::Unimplemented && mentions(&status, &["gzip", "compress"]) {
                    self.refuses_gzip.store(true, Ordering::Relaxed);
                }
                Err(refusal(&status))
            }
            None => Err(not_grpc(head.status, &head.headers, &message)),
        }
    }
}

fn tls(config: &UpstreamConfig, url: &Url) -> Result<ClientTlsConfig, String> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let tls = ClientTlsConfig::new().domain_name(host);
    let tls = match read_pem(&config.tls_ca)? {
        Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
        None => tls.with_native_roots(),
    };
    Ok(match (read_pem(&config.tls_cert)?, read_pem(&config.tls_key)?) {
        (Some(certificate), Some(key)) => tls.identity(Identity::from_pem(certificate, key)),
        _ => tls,
    })
}

fn tunnel(proxy: Proxy) -> Result<Tunnel<HttpConnector>, String> {
    let origin = proxy.origin();
    let uri = origin.parse().ok().filter(|_| proxy.url.scheme() == "http");
    let uri = uri.ok_or_else(|| format!("gRPC needs an http:// proxy, not {origin}; set `proxy`"))?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let tunnel = Tunnel::new(uri, connector);
    Ok(match proxy.authorization {
        Some(authorization) => tunnel.with_auth(authorization),
        None => tunnel,
    })
}

fn request(
    mut headers: HeaderMap,
    signal: Signal,
    body: &Body,
) -> Result<http::Request<tonic::body::Body>, ExportError> {
    let length = u32::try_from(body.bytes.len())
        .map_err(|_| ExportError::new(Fault::TooLarge, "the batch is too large for a gRPC message"))?;
    let frame = [&[u8::from(body.is_gzip)][..], &length.to_be_bytes(), &body.bytes].concat();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    if body.is_gzip {
        headers.insert("grpc-encoding", HeaderValue::from_static("gzip"));
    }
    let mut request = http::Request::new(tonic::body::Body::new(Full::new(Bytes::from(frame))));
    *request.method_mut() = http::Method::POST;
    *request.version_mut() = http::Version::HTTP_2;
    *request.uri_mut() = http::Uri::from_static(signal.grpc_path());
    *request.headers_mut() = headers;
    Ok(request)
}

fn refusal(status: &Status) -> ExportError {
    let retry_info = status.get_details_retry_info();
    // Servers use RESOURCE_EXHAUSTED for both size and load, and many leave out the RetryInfo.
    let is_load = retry_info.is_some() || mentions(status, &["rate", "quota", "too many", "memory"]);
    let (fault, hint) = match status.code() {
        Code::InvalidArgument => (Fault::Invalid, None),
        Code::ResourceExhausted if !is_load => (Fault::TooLarge, None),
        Code::OutOfRange if mentions(status, &["too large"]) => (Fault::TooLarge, None),
        Code::Internal if mentions(status, &["unmarshal", "failed to decode", "deserializ"]) => {
            (Fault::Invalid, None)
        }
        Code::Unauthenticated | Code::PermissionDenied => {
            (Fault::Unauthorized, Some("check the key in `headers`"))
        }
        Code::Unimplemented | Code::NotFound => {
            (Fault::Misdirected, Some("check the endpoint's port, and `signals` if it takes only some"))
        }
        Code::Internal
        | Code::Unknown
        | Code::DataLoss
        | Code::FailedPrecondition
        | Code::AlreadyExists
        | Code::OutOfRange
            if retry_info.is_none() =>
        {
            (Fault::Ambiguous, None)
        }
        _ => (Fault::Unavailable, None),
    };
    let message = reply::status_with_message(&format!("gRPC {:?}", status.code()), status.message());
    ExportError {
        fault,
        message,
        hint: hint.map(str::to_owned),
        retry_after: retry_info.and_then(|info| info.retry_delay),
    }
}

/// A gateway or an OTLP/HTTP port answered. Without a gRPC status even a 200 is no delivery.
fn not_grpc(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ExportError {
    let error = super::http::refusal(status, headers, &reply::error_message(body));
    if status.is_success() || matches!(error.fault, Fault::Invalid | Fault::Misdirected) {
        return ExportError::new(Fault::Misdirected, format!("the answer is not gRPC: {error}"))
            .with_hint(r#"if this port takes OTLP/HTTP, set protocol = "http/protobuf""#);
    }
    error
}

fn mentions(status: &Status, words: &[&str]) -> bool {
    let message = status.message().to_lowercase();
    words.iter().any(|word| message.contains(word))
}
