//! Tries the other protocols on a port that did not understand the configured one. These requests are empty
//! and carry no key, since some go without TLS.

use spanbook_otlp::Signal;

use super::{Check, CheckOutcome, send};
use crate::{ExportError, Fault, Protocol, Records, UpstreamConfig, config::host_and_port};

pub(super) async fn check(config: &UpstreamConfig, signal: Signal, error: &ExportError) -> Option<Check> {
    let url = config.url(signal).ok()?;
    let (is_grpc, has_tls) = (config.protocol() == Protocol::Grpc, url.scheme() == "https");
    if !matches!(error.fault, Fault::Unreachable | Fault::Misdirected | Fault::Invalid) {
        return None;
    }
    let address = host_and_port(&url);
    let speaks = |(is_grpc, has_tls)| speaks(config, signal, &address, is_grpc, has_tls);
    // A port may speak both protocols. If it understands the configured one, the protocol is not the problem.
    if error.fault != Fault::Unreachable && speaks((is_grpc, has_tls)).await {
        return None;
    }
    let others = [(!is_grpc, has_tls), (is_grpc, !has_tls), (!is_grpc, !has_tls)];
    let (first, second, third) = tokio::join!(speaks(others[0]), speaks(others[1]), speaks(others[2]));
    let found =
        others.into_iter().zip([first, second, third]).find_map(|(other, speaks)| speaks.then_some(other));
    if let Some((found_grpc, found_tls)) = found {
        let detail =
            format!("{address} speaks {}, not {}", name(found_grpc, found_tls), name(is_grpc, has_tls));
        let (protocol, scheme) = settings(found_grpc, found_tls);
        let fix = format!(
            r#"use {scheme}://{address} with protocol = "{}", or the upstream's port for {}"#,
            protocol.name(),
            name(is_grpc, has_tls)
        );
        return Some(Check::new("protocol", CheckOutcome::Failed, detail).with_fix(fix));
    }
    let (usual_port, other_port) = if is_grpc { (4317, 4318) } else { (4318, 4317) };
    (url.port() == Some(other_port)).then(|| {
        Check::new(
            "protocol",
            CheckOutcome::Warning,
            format!("port {other_port} is usually for {}", name(!is_grpc, false)),
        )
        .with_fix(format!("try port {usual_port}, or the other `protocol`"))
    })
}

async fn speaks(
    config: &UpstreamConfig,
    signal: Signal,
    address: &str,
    is_grpc: bool,
    has_tls: bool,
) -> bool {
    let (protocol, scheme) = settings(is_grpc, has_tls);
    // The other scheme must not bring in a proxy that forwarding does not use.
    let has_proxy = config.url(signal).is_ok_and(|url| config.proxy_for(&url).is_some());
    let config = UpstreamConfig {
        protocol: Some(protocol),
        endpoint: Some(format!("{scheme}://{address}").as_str().into()),
        signals: Some(vec![signal]),
        timeout: config.timeout,
        proxy: if has_proxy { config.proxy.clone() } else { Some("none".into()) },
        tls_ca: config.tls_ca.clone(),
        ..UpstreamConfig::default()
    };
    match send(&config, Records::new(signal, Vec::new())).await {
        Ok(_) => true,
        Err(error) if is_grpc => error.message.starts_with("gRPC "),
        Err(error) => error.fault == Fault::Unauthorized,
    }
}

fn settings(is_grpc: bool, has_tls: bool) -> (Protocol, &'static str) {
    match (is_grpc, has_tls) {
        (true, true) => (Protocol::Grpc, "grpcs"),
        (true, false) => (Protocol::Grpc, "grpc"),
        (false, true) => (Protocol::HttpProtobuf, "https"),
        (false, false) => (Protocol::HttpProtobuf, "http"),
    }
}

fn name(is_grpc: bool, has_tls: bool) -> String {
    format!("{}{}", if is_grpc { "gRPC" } else { "OTLP/HTTP" }, if has_tls { " with TLS" } else { "" })
}
