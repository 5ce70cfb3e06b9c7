//! The OTLP exporter. HTTP and gRPC share the encoding, the headers and the reading of replies.

mod grpc;
mod http;
mod reply;

use std::{collections::BTreeMap, error::Error as StdError, io::Write, path::PathBuf, time::Duration};

use ::http::{HeaderMap, HeaderName, HeaderValue, header};
use bytes::Bytes;
use flate2::write::GzEncoder;
use spanbook_otlp::{Encoding, Signal};
use spanbook_schema::root_cause;
use url::Url;

use crate::{
    Accepted, Compression, Export, ExportError, Exporter, Fault, LoopDetector, Protocol, Records,
    UpstreamConfig, config::host_and_port, exporter::blocking, secret::basic_credentials,
};

const USER_AGENT: &str = concat!("spanbook/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Reading a reply stops after this many bytes.
const MAX_REPLY_BYTES: usize = 64 * 1024;

pub(crate) struct OtlpExporter {
    targets: BTreeMap<Signal, Target>,
    encoding: Encoding,
    compression: Compression,
    timeout: Duration,
    loops: Option<LoopDetector>,
}

struct Target {
    transport: Transport,
    headers: HeaderMap,
    /// The address that errors name: the host and port, and the proxy if there is one.
    shown_address: String,
}

enum Transport {
    Http(http::HttpClient),
    Grpc(grpc::GrpcClient),
}

/// An encoded request, compressed or not.
struct Body {
    bytes: Bytes,
    is_gzip: bool,
}

impl OtlpExporter {
    /// Connects to nothing yet, so an upstream that is down does not keep the collector from starting.
    pub(crate) fn new(config: &UpstreamConfig, loops: Option<LoopDetector>) -> Result<Self, String> {
        let mut targets = BTreeMap::new();
        for signal in config.signals() {
            targets.insert(signal, Target::new(config, config.url(signal)?)?);
        }
        let is_json = config.protocol() == Protocol::HttpJson;
        let encoding = if is_json { Encoding::Json } else { Encoding::Protobuf };
        Ok(Self { targets, encoding, compression: config.compression, timeout: config.timeout(), loops })
    }

    /// Sends what `encode` returns, whether or not that is OTLP.
    pub(crate) async fn send(
        &self,
        signal: Signal,
        encode: impl FnOnce(Encoding) -> Vec<u8> + Send + 'static,
    ) -> Result<Accepted, ExportError> {
        let no_target = || ExportError::new(Fault::Misdirected, format!("no endpoint is set for {signal}"));
        let target = self.targets.get(&signal).ok_or_else(no_target)?;
        let (encoding, is_gzip) =
            (self.encoding, self.compression == Compression::Gzip && !target.refuses_gzip());
        let (bytes, body) = blocking(move || {
            let request = encode(encoding);
            (request.len(), Body { bytes: if is_gzip { gzip(&request) } else { request }.into(), is_gzip })
        })
        .await?;

        let mut headers = target.headers.clone();
        if let Some(via) = self.loops.as_ref().and_then(LoopDetector::header_value) {
            headers.insert(LoopDetector::HEADER, via);
        }
        let exchange = async {
            match &target.transport {
                Transport::Http(client) => client.post(headers, encoding, body).await,
                Transport::Grpc(client) => client.call(headers, signal, body).await,
            }
        };
        let outcome = tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(|_| {
            let waited = humantime::format_duration(self.timeout);
            Err(ExportError::new(Fault::Unreachable, format!("timed out after {waited}")))
        });
        outcome.map(|accepted| Accepted { bytes, ..accepted }).map_err(|mut error| {
            if error.fault == Fault::Unreachable {
                error.message = format!("no answer from {}: {}", target.shown_address, error.message);
            }
            error
        })
    }
}

impl Exporter for OtlpExporter {
    fn export(&self, records: Records) -> Export<'_> {
        Box::pin(async move {
            let signal = records.signal();
            let refuses_gzip = || self.targets.get(&signal).is_some_and(Target::refuses_gzip);
            let send = |records: Records| self.send(signal, move |encoding| records.encode(encoding));
            let was_known = refuses_gzip();
            match send(records.clone()).await {
                Err(_) if refuses_gzip() && !was_known => send(records).await,
                outcome => outcome,
            }
        })
    }
}

impl Target {
    fn new(config: &UpstreamConfig, mut url: Url) -> Result<Self, String> {
        let headers = headers(config, &url)?;
        let _ = (url.set_username(""), url.set_password(None));
        let proxy = config.proxy_for(&url);
        let through = proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.origin()));
        let shown_address = host_and_port(&url) + &through.unwrap_or_default();
        let transport = match config.protocol() {
            Protocol::Grpc => Transport::Grpc(grpc::GrpcClient::new(config, &url, proxy)?),
            _ => Transport::Http(http::HttpClient::new(config, url, proxy)?),
        };
        Ok(Self { transport, headers, shown_address })
    }

    fn refuses_gzip(&self) -> bool {
        matches!(&self.transport, Transport::Grpc(client) if client.refuses_gzip())
    }
}

fn headers(config: &UpstreamConfig, url: &Url) -> Result<HeaderMap, String> {
    let basic = basic_credentials(url).map(|credentials| format!("Basic {credentials}"));
    let of_url = basic.as_deref().map(|value| ("authorization", value));
    let configured = config.headers.iter().map(|(name, value)| (name.as_str(), value.expose()));
    let mut headers = HeaderMap::new();
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    for (name, value) in of_url.into_iter().chain(configured) {
        // A key that was read from a file often ends in a line break.
        let mut value = HeaderValue::try_from(value.trim()).map_err(|error| error.to_string())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|error| error.to_string())?, value);
    }
    Ok(headers)
}

fn gzip(request: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(request.len() / 4), flate2::Compression::fast());
    encoder.write_all(request).and_then(|()| encoder.finish()).expect("writing to memory cannot fail")
}

fn read_pem(path: &Option<PathBuf>) -> Result<Option<Vec<u8>>, String> {
    let read = |path: &PathBuf| match std::fs::read_to_string(path) {
        Ok(pem) => Ok(format!("{}\n", pem.trim_start_matches('\u{feff}')).into_bytes()),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    };
    path.as_ref().map(read).transpose()
}

fn unreachable(error: &(dyn StdError + 'static)) -> ExportError {
    let error = ExportError::new(Fault::Unreachable, root_cause(error));
    if error.message.contains("UnknownIssuer") {
        return error.with_hint("if its certificate comes from a private authority, set `tls_ca`");
    }
    error
}
