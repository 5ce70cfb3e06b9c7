//! The real OpenTelemetry SDK for Rust exports all three signals, over both transports.

use opentelemetry::{
    KeyValue,
    logs::{LogRecord, Logger, LoggerProvider},
    metrics::MeterProvider,
    trace::{TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{
    Compression, LogExporter, MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_sdk::{
    Resource, logs::SdkLoggerProvider, metrics::SdkMeterProvider, trace::SdkTracerProvider,
};
use serde_json::json;

use crate::support::TestServer;

fn run_agent(service: &'static str, spans: SpanExporter, logs: LogExporter, metrics: MetricExporter) {
    let resource = Resource::builder().with_service_name(service).build();
    let tracing =
        SdkTracerProvider::builder().with_resource(resource.clone()).with_batch_exporter(spans).build();
    let logging =
        SdkLoggerProvider::builder().with_resource(resource.clone()).with_batch_exporter(logs).build();
    let metering =
        SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(metrics).build();
    let (tracer, logger) = (tracing.tracer("agent"), logging.logger("agent"));
    tracer.in_span("invoke_agent", |_| {
        tracer.in_span("chat gpt-4o", |context| {
            context.span().set_attributes([
                KeyValue::new("gen_ai.operation.name", "chat"),
                KeyValue::new("gen_ai.request.model", "gpt-4o"),
                KeyValue::new("gen_ai.usage.input_tokens", 42),
            ]);
            let mut record = logger.create_log_record();
            record.set_body("thinking".into());
            logger.emit(record);
        });
    });
    metering.meter("agent").f64_histogram("latency").build().record(0.25, &[]);
    tracing.shutdown().unwrap();
    logging.shutdown().unwrap();
    metering.shutdown().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rust_sdk_exports_over_grpc_and_http() {
    let server = TestServer::start().await;
    let (url, grpc_url) = (server.url.clone(), server.grpc_url.clone());
    let export = move || {
        macro_rules! grpc {
            ($exporter:ty) => {
                <$exporter>::builder()
                    .with_tonic()
                    .with_endpoint(&grpc_url)
                    .with_compression(Compression::Gzip)
                    .build()
                    .unwrap()
            };
        }
        macro_rules! http {
            ($exporter:ty, $signal:literal) => {{
                let builder = <$exporter>::builder().with_http().with_protocol(Protocol::HttpBinary);
                builder
                    .with_endpoint(format!("{url}/v1/{}", $signal))
                    .with_compression(Compression::Gzip)
                    .build()
                    .unwrap()
            }};
        }
        run_agent("grpc", grpc!(SpanExporter), grpc!(LogExporter), grpc!(MetricExporter));
        run_agent(
            "http",
            http!(SpanExporter, "traces"),
            http!(LogExporter, "logs"),
            http!(MetricExporter, "metrics"),
        );
    };
    tokio::task::spawn_blocking(export).await.unwrap();

    let query = "SELECT service_name, root_name, span_count, input_tokens, body, sum FROM traces \
        JOIN logs USING (service_name, trace_id) JOIN metrics USING (service_name) ORDER BY 1";
    let row = |service| json!([service, "invoke_agent", 2, 42, "thinking", 0.25]);
    assert_eq!(server.sql(query).await, json!([row("grpc"), row("http")]));
}
