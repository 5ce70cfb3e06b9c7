//! Data points as rows of `raw_points`. They are few and small, so each keeps its whole protobuf.

use duckdb::{Connection, Row};
use prost::Message;
use serde_json::{Value as Json, json};
use spanbook_schema::{
    SpanId, TraceId,
    otlp::{
        Batch, Metric, Point, Record, Signal,
        metrics::{
            Exemplar, NumberDataPoint, exemplar, exponential_histogram_data_point::Buckets, metric::Data,
            number_data_point,
        },
        plain::{self, double},
    },
    time::{self, Timestamp},
};

use super::{Item, NewRow, common_columns, not_empty, pieces::Pieces};
use crate::{
    error::{Result, StoreError},
    texts::Texts,
};

/// The columns that depend on the kind of metric.
#[derive(Default)]
struct Numbers {
    kind: &'static str,
    temporality: i32,
    value: Option<f64>,
    int_value: Option<i64>,
    count: Option<u64>,
    sum: Option<f64>,
    buckets: Option<String>,
}

impl Numbers {
    fn of(data: &Data) -> Self {
        match data {
            Data::Gauge(gauge) => Self::number("gauge", 0, &gauge.data_points[0]),
            Data::Sum(sum) => Self::number("sum", sum.aggregation_temporality, &sum.data_points[0]),
            Data::Histogram(histogram) => {
                let point = &histogram.data_points[0];
                let bounds: Json = point.explicit_bounds.iter().copied().map(double).collect();
                let buckets = json!({
                    "bounds": bounds, "counts": point.bucket_counts,
                    "min": point.min.map(double), "max": point.max.map(double),
                });
                Self::distribution(
                    "histogram",
                    histogram.aggregation_temporality,
                    point.count,
                    point.sum,
                    &buckets,
                )
            }
            Data::ExponentialHistogram(histogram) => {
                let point = &histogram.data_points[0];
                let side = |side: &Buckets| json!({ "offset": side.offset, "counts": side.bucket_counts });
                let buckets = json!({
                    "scale": point.scale, "zero_count": point.zero_count,
                    "zero_threshold": double(point.zero_threshold),
                    "positive": point.positive.as_ref().map(side), "negative": point.negative.as_ref().map(side),
                    "min": point.min.map(double), "max": point.max.map(double),
                });
                let temporality = histogram.aggregation_temporality;
                Self::distribution("exponential_histogram", temporality, point.count, point.sum, &buckets)
            }
            Data::Summary(summary) => {
                let point = &summary.data_points[0];
                let quantiles = point.quantile_values.iter();
                let quantiles =
                    quantiles.map(|at| json!({ "quantile": double(at.quantile), "value": double(at.value) }));
                let buckets = json!({ "quantiles": quantiles.collect::<Json>() });
                Self::distribution("summary", 0, point.count, Some(point.sum), &buckets)
            }
        }
    }

    fn number(kind: &'static str, temporality: i32, point: &NumberDataPoint) -> Self {
        let (value, int_value) = match point.value {
            Some(number_data_point::Value::AsDouble(value)) => (Some(value), None),
            Some(number_data_point::Value::AsInt(value)) => (Some(value as f64), Some(value)),
            None => (None, None),
        };
        Self { kind, temporality, value, int_value, ..Self::default() }
    }

    fn distribution(
        kind: &'static str,
        temporality: i32,
        count: u64,
        sum: Option<f64>,
        buckets: &Json,
    ) -> Self {
        Self {
            kind,
            temporality,
            count: Some(count),
            sum,
            buckets: Some(buckets.to_string()),
            ..Self::default()
        }
    }
}

fn exemplar_json(exemplar: &Exemplar) -> Json {
    let value = exemplar.value.map(|value| match value {
        exemplar::Value::AsDouble(value) => double(value),
        exemplar::Value::AsInt(value) => value.into(),
    });
    json!({
        "time": time::from_nanos(exemplar.time_unix_nano),
        "value": value,
        "trace_id": TraceId::from_bytes(&exemplar.trace_id),
        "span_id": SpanId::from_bytes(&exemplar.span_id),
        "attributes": plain::to_object(&exemplar.filtered_attributes),
    })
}

struct Encoded<'r, 'a> {
    new: &'r NewRow<'a, Point>,
    numbers: Numbers,
    exemplars: Option<String>,
    attributes: String,
    exact: Vec<u8>,
}

fn encode<'r, 'a>(new: &'r NewRow<'a, Point>) -> Encoded<'r, 'a> {
    let point = &new.record.item;
    let exemplars = Some(point.exemplars()).filter(|exemplars| !exemplars.is_empty());
    Encoded {
        new,
        numbers: Numbers::of(point.data()),
        exemplars: exemplars
            .map(|exemplars| exemplars.iter().map(exemplar_json).collect::<Json>().to_string()),
        attributes: Json::Object(plain::to_object(point.attributes())).to_string(),
        exact: point.metric().encode_to_vec(),
    }
}

impl Item for Point {
    const SIGNAL: Signal = Signal::Metrics;
    const COLUMNS: &str = "exact";
    type Partial = Metric;

    fn message(&self) -> &impl Message {
        self.metric()
    }

    fn time(record: &Record<Self>) -> Option<Timestamp> {
        time::from_nanos(record.item.time_unix_nano())
    }

    fn records(batch: &Batch) -> &[Record<Self>] {
        if let Batch::Points(records) = batch { records } else { &[] }
    }

    fn batch(records: Vec<Record<Self>>) -> Batch {
        Batch::Points(records)
    }

    fn append<'a>(connection: &Connection, rows: &[NewRow<'a, Self>], _: &mut Pieces<'a>) -> Result<()> {
        let rows: Vec<Encoded<'_, '_>> = rows.iter().map(encode).collect();
        common_columns(&rows, |row| row.new)
            .time(|row| Self::time(row.new.record))
            .time(|row| time::from_nanos(row.new.record.item.start_time_unix_nano()))
            .text(|row| row.new.record.item.metric().name.as_str())
            .text(|row| not_empty(&row.new.record.item.metric().unit))
            .text(|row| row.numbers.kind)
            .text(|row| match row.numbers.temporality {
                1 => Some("delta"),
                2 => Some("cumulative"),
                _ => None,
            })
            .f64(|row| row.numbers.value)
            .i64(|row| row.numbers.int_value)
            .u64(|row| row.numbers.count)
            .f64(|row| row.numbers.sum)
            .text(|row| row.numbers.buckets.as_deref())
            .text(|row| row.exemplars.as_deref())
            .text(|row| row.attributes.as_str())
            .blob(|row| row.exact.as_slice())
            .append(connection, "raw_points")
    }

    fn from_row(row: &Row<'_>, _: &mut Vec<u64>) -> Result<Metric> {
        Metric::decode(row.get::<_, Vec<u8>>(0)?.as_slice()).map_err(StoreError::damaged)
    }

    fn restore(metric: Metric, _: &Texts) -> Result<Self> {
        Self::split(metric).pop().ok_or_else(|| StoreError::damaged("a stored metric has no data point"))
    }
}
