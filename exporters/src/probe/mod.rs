//! Finds out whether an upstream really accepts data. A 200 alone does not show that, because catch-all
//! gateways and captive proxies answer 200 to anything. So the probe also sends requests that a real backend
//! must refuse.

mod other_protocol;
mod wrong_key;

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use spanbook_otlp::{
    AnyValue, Batch, KeyValue, Origin, Record, Resource, Signal, Span, TraceId, Value, trace::span::SpanKind,
};
use spanbook_schema::outbox::Stored;

pub use crate::doctor_check::{Check, CheckOutcome};
use crate::{
    Accepted, Compression, ExportError, Exporter, ExporterFactory, Fault, Protocol, Records, Scrubber,
    UpstreamConfig, exporter::ExportResult, file::FileExporter, otlp::OtlpExporter,
};

/// The `service.name` of test traces.
pub const TEST_SERVICE: &str = "spanbook-doctor";
/// This is shorter than the timeout for forwarding, since a person is waiting and the requests are tiny.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// A request body that is neither protobuf nor JSON.
const GARBAGE: &[u8] = b"\xff\xff\xff\xff spanbook doctor: this is not OTLP and should be refused";

/// What was found about one upstream. It holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpstreamDiagnosis {
    pub name: String,
    pub protocol: String,
    pub endpoint: String,
    /// The test trace, if one was sent.
    pub trace_id: Option<TraceId>,
    pub checks: Vec<Check>,
}

/// Probes one upstream. It sends only to the configured hosts and ports, and sends no stored record.
pub async fn diagnose(config: &UpstreamConfig, factory: ExporterFactory) -> UpstreamDiagnosis {
    let config = UpstreamConfig { timeout: config.timeout.or(Some(DEFAULT_TIMEOUT)), ..config.clone() };
    let signal = config.signals().first().copied().unwrap_or(Signal::Traces);
    let probe = Probe { scrubber: Scrubber::new(&config), config, signal };
    let trace_id = random_trace_id();
    let checks = match factory(&probe.config) {
        Ok(None) => probe.run(trace_id).await,
        // An exporter from another crate reads its upstream's replies, so it cannot mistake a gateway's 200
        // for a success.
        Ok(Some(exporter)) => {
            let answer = exporter.export(test_records(signal, trace_id)).await;
            [vec![probe.check_test_trace(&answer, trace_id)], exporter.checks().await].concat()
        }
        Err(error) => vec![probe.check_test_trace(&Err(misconfigured(error.message)), trace_id)],
    };
    let trace_id = (signal == Signal::Traces).then_some(trace_id);
    let Probe { config, .. } = probe;
    let (name, protocol, endpoint) =
        (config.name(), config.protocol().name().to_owned(), config.shown_endpoint());
    UpstreamDiagnosis { name, protocol, endpoint, trace_id, checks }
}

struct Probe {
    config: UpstreamConfig,
    scrubber: Scrubber,
    /// The signal to test with. It is traces, unless the upstream gets no traces.
    signal: Signal,
}

impl Probe {
    async fn run(&self, trace_id: TraceId) -> Vec<Check> {
        let answer = send(&self.config, test_records(self.signal, trace_id)).await;
        let mut checks = Vec::from_iter(self.check_path(answer.is_ok()));
        checks.push(self.check_test_trace(&answer, trace_id));
        if self.config.protocol() == Protocol::File {
            return checks;
        }
        match &answer {
            Ok(_) => {
                checks
                    .extend([self.check_garbage_is_refused().await, self.check_wrong_key_is_refused().await]);
                checks.extend(self.check_other_signals().await);
            }
            Err(error) => checks.extend(other_protocol::check(&self.config, self.signal, error).await),
        }
        checks.push(self.check_proxy(&answer).await);
        // A check that found the cause knows the fix better than the failed request does.
        if checks.iter().any(|check| check.outcome == CheckOutcome::Failed && check.name != "test_trace") {
            checks.iter_mut().filter(|check| check.name == "test_trace").for_each(|check| check.fix = None);
        }
        checks
    }

    fn check_path(&self, was_taken: bool) -> Option<Check> {
        let outcome = if was_taken { CheckOutcome::Warning } else { CheckOutcome::Failed };
        if let Some(signal) = self.config.doubled_path() {
            let detail =
                format!("the path is doubled: `endpoint` ends in /{signal}, and /v1/{signal} is added");
            let fix = format!("rename `endpoint` to `{signal}_endpoint`, or take /v1/{signal} off its end");
            return Some(Check::new("path", outcome, detail).with_fix(fix));
        }
        let url = self.config.url(self.signal).ok().filter(|_| self.config.protocol().is_otlp_http())?;
        let usual = format!("/v1/{}", self.signal);
        if url.path().contains(&usual.repeat(2)) || url.path().contains(&format!("/v1{usual}")) {
            let check =
                Check::new("path", outcome, format!("the path is doubled: it repeats part of {usual}"));
            return Some(check.with_fix(format!("correct the URL so that requests go to {usual} once")));
        }
        let check = Check::new("path", outcome, format!("{}_endpoint has no path", self.signal));
        (url.path() == "/" && !was_taken).then(|| check.with_fix(format!("it is used as given: add {usual}")))
    }

    fn check_test_trace(&self, answer: &ExportResult, trace_id: TraceId) -> Check {
        let (name, what) = match self.signal {
            Signal::Traces => ("test_trace", format!("trace {trace_id}")),
            signal => (signal.name(), format!("an empty request of {signal}")),
        };
        match answer {
            Ok(Accepted { rejected: 0, warning: None, .. }) => {
                Check::new(name, CheckOutcome::Passed, format!("{what} was accepted"))
            }
            Ok(Accepted { rejected, warning, .. }) => {
                let message = self.scrubber.scrub(warning.as_deref().unwrap_or("no reason was given"));
                if *rejected == 0 {
                    return Check::new(
                        name,
                        CheckOutcome::Warning,
                        format!("{what} was accepted, but: {message}"),
                    );
                }
                Check::new(
                    name,
                    CheckOutcome::Failed,
                    format!("{what} got a success that rejects it: {message}"),
                )
                .with_fix("see to the reason that the upstream gives; it drops such spans for good")
            }
            Err(error) => {
                let detail = format!("{what} did not get through: {}", self.scrubber.scrub(&error.message));
                Check::new(name, CheckOutcome::Failed, detail).with_fix(suggested_fix(error))
            }
        }
    }

    async fn check_garbage_is_refused(&self) -> Check {
        // The body is not compressed, so that a refusal of gzip is not mistaken for a refusal of the body.
        let config = UpstreamConfig { compression: Compression::None, ..self.config.clone() };
        let answer = async { otlp_exporter(&config)?.send(self.signal, |_| GARBAGE.to_vec()).await }.await;
        self.must_be_refused(
            "garbage",
            "a body that is not OTLP",
            answer,
            "check the endpoint's host and path",
        )
    }

    async fn check_wrong_key_is_refused(&self) -> Check {
        let Some(config) = wrong_key::substitute(&self.config) else {
            return Check::new("wrong_key", CheckOutcome::Skipped, "no key is configured");
        };
        let answer = send(&config, test_records(self.signal, random_trace_id())).await;
        self.must_be_refused("wrong_key", "a wrong key", answer, "check the key, and the header it goes in")
    }

    fn must_be_refused(&self, name: &'static str, what: &str, answer: ExportResult, fix: &str) -> Check {
        match answer {
            Ok(accepted) if accepted.rejected > 0 => {
                Check::new(name, CheckOutcome::Passed, format!("{what} was rejected in a partial success"))
            }
            Ok(_) => Check::new(
                name,
                CheckOutcome::Failed,
                format!("{what} was accepted, so a success proves nothing"),
            )
            .with_fix(format!("look for the test trace in the backend; if it is not there, {fix}")),
            Err(error) if error.fault == Fault::Unreachable || error.retry_after.is_some() => {
                let message = self.scrubber.scrub(&error.message);
                Check::new(name, CheckOutcome::Warning, format!("{what} got no clear answer: {message}"))
            }
            Err(error) => {
                let message = self.scrubber.scrub(&error.message);
                Check::new(name, CheckOutcome::Passed, format!("{what} was refused: {message}"))
            }
        }
    }

    /// Many backends take only traces, and the other signals would then wait for ever.
    async fn check_other_signals(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for signal in self.config.signals().into_iter().filter(|signal| *signal != self.signal) {
            checks.push(match send(&self.config, Records::new(signal, Vec::new())).await {
                Ok(_) => Check::new(signal.name(), CheckOutcome::Passed, "an empty request was accepted"),
                Err(error) if error.fault == Fault::Invalid => {
                    Check::new(signal.name(), CheckOutcome::Skipped, "the endpoint takes no empty request")
                }
                Err(error) => {
                    Check::new(signal.name(), CheckOutcome::Warning, self.scrubber.scrub(&error.message))
                        .with_fix(format!("if this backend takes no {signal}, leave them out of `signals`"))
                }
            });
        }
        checks
    }

    async fn check_proxy(&self, proxied: &ExportResult) -> Check {
        let Some(proxy) = self.config.url(self.signal).ok().and_then(|url| self.config.proxy_for(&url))
        else {
            return Check::new("proxy", CheckOutcome::Skipped, "no proxy applies");
        };
        let without = UpstreamConfig { proxy: Some("none".into()), ..self.config.clone() };
        let direct_id = random_trace_id();
        let direct = send(&without, test_records(self.signal, direct_id)).await;
        let check =
            |outcome, detail: &str| Check::new("proxy", outcome, format!("{}: {detail}", proxy.origin()));
        let message = |error: &ExportError| self.scrubber.scrub(&error.message);
        let bypass = r#"set proxy = "none" for this upstream, or add its host to NO_PROXY"#;
        match (proxied, &direct) {
            (Ok(_), Ok(_)) if self.signal == Signal::Traces => check(
                CheckOutcome::Passed,
                &format!("accepted with and without it; trace {direct_id} went without it"),
            ),
            (Ok(_), Ok(_)) => check(CheckOutcome::Passed, "accepted with and without it"),
            (Ok(_), Err(error)) if error.fault == Fault::Unreachable => {
                check(CheckOutcome::Passed, "the upstream can be reached only through it")
            }
            (Ok(_), Err(error)) => {
                let detail =
                    format!("it may be answering for the upstream, which itself says {}", message(error));
                check(CheckOutcome::Failed, &detail).with_fix(bypass)
            }
            (Err(_), Ok(_)) => {
                check(CheckOutcome::Failed, "requests fail through it, and work without it").with_fix(bypass)
            }
            (Err(_), Err(error)) => {
                check(CheckOutcome::Warning, &format!("fails without it too: {}", message(error)))
            }
        }
    }
}

fn suggested_fix(error: &ExportError) -> &str {
    error.hint.as_deref().unwrap_or(match error.fault {
        Fault::Unreachable => "check the host and port, and that the upstream runs",
        Fault::Invalid | Fault::TooLarge => r#"try another `protocol`, or compression = "none""#,
        _ => "the upstream itself is failing; records wait in the store until it recovers",
    })
}

fn misconfigured(problem: String) -> ExportError {
    ExportError::new(Fault::Misdirected, problem).with_hint("correct this upstream's settings")
}

fn otlp_exporter(config: &UpstreamConfig) -> Result<OtlpExporter, ExportError> {
    OtlpExporter::new(config, None).map_err(misconfigured)
}

async fn send(config: &UpstreamConfig, records: Records) -> ExportResult {
    match config.protocol() {
        Protocol::File => FileExporter::new(config).map_err(misconfigured)?.export(records).await,
        _ => otlp_exporter(config)?.export(records).await,
    }
}

fn random_trace_id() -> TraceId {
    TraceId::from_bytes(&fastrand::u128(1..).to_be_bytes()).expect("16 bytes, not all zero")
}

/// Returns a trace of one span. For logs and metrics it returns no records.
fn test_records(signal: Signal, trace_id: TraceId) -> Records {
    if signal != Signal::Traces {
        return Records::new(signal, Vec::new());
    }
    let value = Some(AnyValue { value: Some(Value::StringValue(TEST_SERVICE.into())) });
    let attributes = vec![KeyValue { key: "service.name".into(), value, ..KeyValue::default() }];
    let origin =
        Origin { resource: Some(Resource { attributes, ..Resource::default() }), ..Origin::default() };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    let span = Span {
        trace_id: trace_id.as_bytes().to_vec(),
        span_id: fastrand::u64(1..).to_be_bytes().to_vec(),
        name: "spanbook doctor".into(),
        kind: SpanKind::Internal.into(),
        start_time_unix_nano: now.saturating_sub(1_000_000),
        end_time_unix_nano: now,
        ..Span::default()
    };
    let batch = Batch::Spans(vec![Record { origin: Arc::new(origin), item: span }]);
    Records::new(
        signal,
        vec![Stored { seqs: vec![1], digests: vec![fastrand::u64(..)], batch: Arc::new(batch) }],
    )
}
