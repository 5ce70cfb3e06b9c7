//! Any OTLP request comes back equal, after the store and after an export, in either encoding.

use fastrand::Rng;
use spanbook_otlp::{
    AnyValue, ArrayValue, Encoding, EntityRef, InstrumentationScope, KeyValue, KeyValueList, Request,
    Resource, Value, logs::*, metrics::*, trace::*,
};

use crate::support::{Folder, Sink, otlp};

/// Makes every field, with a liking for the values that are easy to lose.
struct Generator(Rng);

impl Generator {
    fn pick<T: Clone>(&mut self, values: &[T]) -> T {
        self.0.choice(values).unwrap().clone()
    }

    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(..=most)).map(|_| make(self)).collect()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.0.u8(..4) > 0).then(|| make(self))
    }

    fn text(&mut self) -> String {
        let bits = [
            "a",
            "key",
            "\0",
            "\"",
            "\\",
            "\\/1",
            "\"\\/",
            "/",
            "\n\n",
            "é你🦀",
            "\\ud83e",
            "},{",
            "}]",
            "NaN",
            "\u{2028}",
        ];
        let most = self.pick(&[0, 1, 2, 2, 4, 4, 400]);
        self.some(most, |it| it.pick(&bits)).concat()
    }

    fn number(&mut self) -> u64 {
        let any = self.0.u64(..);
        self.pick(&[0, 1, 999, 1000, any, any, i64::MAX.cast_unsigned(), 1 << 63, u64::MAX])
    }

    fn small(&mut self) -> u32 {
        self.pick(&[0, 0, 1, 2, 5, 256, u32::MAX])
    }

    fn double(&mut self) -> f64 {
        let any = Some(f64::from_bits(self.0.u64(..))).filter(|any| !any.is_nan()).unwrap_or(0.1);
        self.pick(&[0.0, -0.0, 1.0, 1e21, 5e-324, any, any, f64::NAN, f64::INFINITY, f64::NEG_INFINITY])
    }

    fn id(&mut self, bytes: usize) -> Vec<u8> {
        (0..bytes).map(|_| self.0.u8(1..)).collect()
    }

    fn any_id(&mut self, bytes: usize) -> Vec<u8> {
        let (valid, short) = (self.id(bytes), self.id(3));
        self.pick(&[Vec::new(), vec![0; bytes], short, valid.clone(), valid])
    }

    fn value(&mut self, depth: usize) -> AnyValue {
        let value = match self.0.u8(..if depth < 3 { 9 } else { 7 }) {
            0 => None,
            1 => Some(Value::BoolValue(self.0.bool())),
            2 => Some(Value::IntValue(self.number().cast_signed())),
            3 => Some(Value::DoubleValue(self.double())),
            4 => Some(Value::BytesValue(self.some(5, |it| it.0.u8(..)))),
            5 | 6 => Some(Value::StringValue(self.text())),
            7 => Some(Value::ArrayValue(ArrayValue { values: self.some(3, |it| it.value(depth + 1)) })),
            _ => Some(Value::KvlistValue(KeyValueList { values: self.pairs(depth + 1) })),
        };
        AnyValue { value }
    }

    fn pairs(&mut self, depth: usize) -> Vec<KeyValue> {
        let most = if depth == 0 && self.0.u8(..40) == 0 { 50 } else { 4 };
        self.some(most, |it| KeyValue {
            key: it.text(),
            value: it.maybe(|it| it.value(depth)),
            key_strindex: 0,
        })
    }

    fn resource(&mut self) -> Resource {
        let entity = |it: &mut Self| EntityRef {
            schema_url: it.text(),
            r#type: it.text(),
            id_keys: it.some(2, Self::text),
            description_keys: it.some(2, Self::text),
        };
        Resource {
            attributes: self.pairs(0),
            dropped_attributes_count: self.small(),
            entity_refs: self.some(1, entity),
        }
    }

    fn scope(&mut self) -> InstrumentationScope {
        let (name, version) = (self.text(), self.text());
        InstrumentationScope {
            name,
            version,
            attributes: self.pairs(0),
            dropped_attributes_count: self.small(),
        }
    }

    fn span(&mut self) -> Span {
        Span {
            trace_id: self.id(16),
            span_id: self.id(8),
            trace_state: self.text(),
            parent_span_id: self.any_id(8),
            flags: self.small(),
            name: self.text(),
            kind: self.small().cast_signed(),
            start_time_unix_nano: self.number(),
            end_time_unix_nano: self.number(),
            attributes: self.pairs(0),
            dropped_attributes_count: self.small(),
            events: self.some(2, |it| span::Event {
                time_unix_nano: it.number(),
                name: it.text(),
                attributes: it.pairs(0),
                dropped_attributes_count: it.small(),
            }),
            dropped_events_count: self.small(),
            links: self.some(2, |it| span::Link {
                trace_id: it.any_id(16),
                span_id: it.any_id(8),
                trace_state: it.text(),
                attributes: it.pairs(0),
                dropped_attributes_count: it.small(),
                flags: it.small(),
            }),
            dropped_links_count: self.small(),
            status: self.maybe(|it| Status { message: it.text(), code: it.small().cast_signed() }),
        }
    }

    fn log(&mut self) -> LogRecord {
        LogRecord {
            time_unix_nano: self.number(),
            observed_time_unix_nano: self.number(),
            severity_number: self.small().cast_signed(),
            severity_text: self.text(),
            body: self.maybe(|it| it.value(0)),
            attributes: self.pairs(0),
            dropped_attributes_count: self.small(),
            flags: self.small(),
            trace_id: self.any_id(16),
            span_id: self.any_id(8),
            event_name: self.text(),
        }
    }

    fn exemplars(&mut self) -> Vec<Exemplar> {
        self.some(2, |it| {
            let values =
                [exemplar::Value::AsInt(it.number().cast_signed()), exemplar::Value::AsDouble(it.double())];
            Exemplar {
                filtered_attributes: it.pairs(1),
                time_unix_nano: it.number(),
                span_id: it.any_id(8),
                trace_id: it.any_id(16),
                value: it.maybe(|it| it.pick(&values)),
            }
        })
    }

    fn number_point(&mut self) -> NumberDataPoint {
        use number_data_point::Value::{AsDouble, AsInt};
        let values = [AsInt(self.number().cast_signed()), AsDouble(self.double())];
        NumberDataPoint {
            attributes: self.pairs(0),
            start_time_unix_nano: self.number(),
            time_unix_nano: self.number(),
            exemplars: self.exemplars(),
            flags: self.small(),
            value: self.maybe(|it| it.pick(&values)),
        }
    }

    fn histogram_point(&mut self) -> HistogramDataPoint {
        HistogramDataPoint {
            attributes: self.pairs(0),
            start_time_unix_nano: self.number(),
            time_unix_nano: self.number(),
            count: self.number(),
            sum: self.maybe(Self::double),
            bucket_counts: self.some(3, Self::number),
            explicit_bounds: self.some(3, Self::double),
            exemplars: self.exemplars(),
            flags: self.small(),
            min: self.maybe(Self::double),
            max: self.maybe(Self::double),
        }
    }

    fn exponential_point(&mut self) -> ExponentialHistogramDataPoint {
        let buckets = |it: &mut Self| exponential_histogram_data_point::Buckets {
            offset: it.0.i32(..),
            bucket_counts: it.some(3, Self::number),
        };
        ExponentialHistogramDataPoint {
            attributes: self.pairs(0),
            start_time_unix_nano: self.number(),
            time_unix_nano: self.number(),
            count: self.number(),
            sum: self.maybe(Self::double),
            scale: self.0.i32(-10..10),
            zero_count: self.number(),
            positive: self.maybe(buckets),
            negative: self.maybe(buckets),
            flags: self.small(),
            exemplars: self.exemplars(),
            min: self.maybe(Self::double),
            max: self.maybe(Self::double),
            zero_threshold: self.double(),
        }
    }

    fn summary_point(&mut self) -> SummaryDataPoint {
        let quantile =
            |it: &mut Self| summary_data_point::ValueAtQuantile { quantile: it.double(), value: it.double() };
        SummaryDataPoint {
            attributes: self.pairs(0),
            start_time_unix_nano: self.number(),
            time_unix_nano: self.number(),
            count: self.number(),
            sum: self.double(),
            quantile_values: self.some(2, quantile),
            flags: self.small(),
        }
    }

    fn metric(&mut self) -> Metric {
        let (aggregation_temporality, is_monotonic) = (self.small().cast_signed(), self.0.bool());
        let data = match self.0.u8(..5) {
            0 => metric::Data::Gauge(Gauge { data_points: self.some(3, Self::number_point) }),
            1 => metric::Data::Sum(Sum {
                data_points: self.some(3, Self::number_point),
                aggregation_temporality,
                is_monotonic,
            }),
            2 => metric::Data::Histogram(Histogram {
                data_points: self.some(3, Self::histogram_point),
                aggregation_temporality,
            }),
            3 => metric::Data::ExponentialHistogram(ExponentialHistogram {
                data_points: self.some(3, Self::exponential_point),
                aggregation_temporality,
            }),
            _ => metric::Data::Summary(Summary { data_points: self.some(3, Self::summary_point) }),
        };
        Metric {
            name: self.text(),
            description: self.text(),
            unit: self.text(),
            metadata: self.pairs(1),
            data: Some(data),
        }
    }

    fn request(&mut self) -> Request {
        macro_rules! envelopes {
            ($resource:ident.$scopes:ident, $scope:ident.$items:ident, $item:expr) => {
                self.some(2, |it| $resource {
                    resource: it.maybe(Self::resource),
                    schema_url: it.text(),
                    $scopes: it.some(2, |it| $scope {
                        scope: it.maybe(Self::scope),
                        schema_url: it.text(),
                        $items: it.some(5, $item),
                    }),
                })
            };
        }
        match self.0.u8(..3) {
            0 => Request::Traces(TracesData {
                resource_spans: envelopes!(ResourceSpans.scope_spans, ScopeSpans.spans, Self::span),
            }),
            1 => Request::Logs(LogsData {
                resource_logs: envelopes!(ResourceLogs.scope_logs, ScopeLogs.log_records, Self::log),
            }),
            _ => Request::Metrics(MetricsData {
                resource_metrics: envelopes!(
                    ResourceMetrics.scope_metrics,
                    ScopeMetrics.metrics,
                    Self::metric
                ),
            }),
        }
    }
}

#[tokio::test]
async fn any_request_comes_back_equal() {
    for (seed, encoding) in [(1, Encoding::Protobuf), (2, Encoding::Json)] {
        let mut generator = Generator(Rng::with_seed(seed));
        let requests: Vec<Request> = (0..200).map(|_| generator.request()).collect();
        let server = Folder::new().serve(&[]).await;
        for request in &requests {
            assert_eq!(
                server.export(request.signal(), encoding, request.encode(encoding)).await.status(),
                200
            );
        }
        for view in ["spans", "logs", "metrics", "traces", "findings"] {
            assert!(
                !server.sql(&format!("FROM {view}")).await.as_array().unwrap().is_empty(),
                "{view} is empty"
            );
        }
        assert!(!server.log().contains("panicked"), "{}", server.log());

        // After a restart, so that all comes from the tables: as JSON by export, as protobuf upstream.
        let (sink, folder) = (Sink::start().await, server.stop().await);
        folder.configure(&format!("[[upstream]]\nendpoint = \"{}\"\nbackfill = true", sink.url));
        folder.serve(&[]).await.delivered().await;
        let exported = otlp::from_json_lines(&folder.run(&["export"]).await.ok().stdout);
        let sent = otlp::records(requests);
        assert!(sent.len() > 400);
        for returned in [otlp::records(exported), otlp::records(sink.requests())] {
            assert_eq!(returned.len(), sent.len());
            assert_eq!(
                returned.iter().zip(&sent).find(|(returned, sent)| returned != sent),
                None,
                "seed {seed}"
            );
        }
    }
}
