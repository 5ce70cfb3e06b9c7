//! Data points as the `metrics` view shows them.

use serde_json::{Value as Json, json};
use spanbook_otlp::{
    SpanId, TraceId,
    metrics::{
        Exemplar, NumberDataPoint, exemplar, exponential_histogram_data_point::Buckets, metric::Data,
        number_data_point,
    },
    plain::{self, double},
};

use crate::time;

/// The columns that depend on the kind of metric.
#[derive(Debug, Default)]
pub struct PointNumbers {
    pub kind: &'static str,
    temporality: i32,
    pub value: Option<f64>,
    pub int_value: Option<i64>,
    pub count: Option<u64>,
    pub sum: Option<f64>,
    /// As JSON.
    pub buckets: Option<String>,
}

impl PointNumbers {
    pub fn temporality(&self) -> Option<&'static str> {
        match self.temporality {
            1 => Some("delta"),
            2 => Some("cumulative"),
            _ => None,
        }
    }

    pub fn of(data: &Data) -> Self {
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

/// An element of the `exemplars` column.
pub fn exemplar_json(exemplar: &Exemplar) -> Json {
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
