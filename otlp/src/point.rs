//! Data points: the unit in which metrics are stored, counted and forwarded.

use super::{
    KeyValue, Metric,
    metrics::{Exemplar, metric::Data},
};

/// Runs `$body` on whichever kind of data a metric has. All kinds call their list `data_points`.
macro_rules! with_data {
    ($data:expr, $inner:ident => $body:expr) => {
        match $data {
            Data::Gauge($inner) => $body,
            Data::Sum($inner) => $body,
            Data::Histogram($inner) => $body,
            Data::ExponentialHistogram($inner) => $body,
            Data::Summary($inner) => $body,
        }
    };
}

/// A metric with exactly one data point.
#[derive(Debug, Clone, PartialEq)]
pub struct Point(Metric);

impl Point {
    /// Splits a metric into its data points. Each keeps the metric's name, unit and kind.
    pub fn split(mut metric: Metric) -> Vec<Self> {
        let Some(mut data) = metric.data.take() else { return Vec::new() };
        let single = |data: Data| Self(Metric { data: Some(data), ..metric.clone() });
        macro_rules! split {
            ($($kind:ident),*) => {
                match &mut data {$(
                    Data::$kind(shell) => {
                        let points = std::mem::take(&mut shell.data_points);
                        let alone = |point| {
                            let mut shell = shell.clone();
                            shell.data_points.push(point);
                            single(Data::$kind(shell))
                        };
                        points.into_iter().map(alone).collect()
                    }
                )*}
            };
        }
        split!(Gauge, Sum, Histogram, ExponentialHistogram, Summary)
    }

    /// Puts neighbouring points of one metric back under one name.
    pub(super) fn join<'a>(points: impl Iterator<Item = &'a Self>) -> Vec<Metric> {
        let mut metrics: Vec<Metric> = Vec::new();
        for Self(point) in points {
            if !metrics.last_mut().is_some_and(|metric| append_if_same_metric(metric, point)) {
                metrics.push(point.clone());
            }
        }
        metrics
    }

    pub fn metric(&self) -> &Metric {
        &self.0
    }

    /// Gives access for changing text in place. The caller must not add or remove a data point.
    pub(crate) fn metric_mut(&mut self) -> &mut Metric {
        &mut self.0
    }

    pub fn data(&self) -> &Data {
        self.0.data.as_ref().expect("a point is only made from a metric with data")
    }

    pub fn time_unix_nano(&self) -> u64 {
        with_data!(self.data(), data => data.data_points[0].time_unix_nano)
    }

    pub fn start_time_unix_nano(&self) -> u64 {
        with_data!(self.data(), data => data.data_points[0].start_time_unix_nano)
    }

    pub fn attributes(&self) -> &[KeyValue] {
        with_data!(self.data(), data => &data.data_points[0].attributes)
    }

    pub(crate) fn attributes_and_exemplars_mut(&mut self) -> (&mut Vec<KeyValue>, &mut [Exemplar]) {
        macro_rules! both {
            ($data:ident) => {{
                let point = &mut $data.data_points[0];
                (&mut point.attributes, &mut point.exemplars)
            }};
        }
        match self.0.data.as_mut().expect("a point is only made from a metric with data") {
            Data::Gauge(data) => both!(data),
            Data::Sum(data) => both!(data),
            Data::Histogram(data) => both!(data),
            Data::ExponentialHistogram(data) => both!(data),
            Data::Summary(data) => (&mut data.data_points[0].attributes, &mut []),
        }
    }

    pub fn exemplars(&self) -> &[Exemplar] {
        match self.data() {
            Data::Gauge(data) => &data.data_points[0].exemplars,
            Data::Sum(data) => &data.data_points[0].exemplars,
            Data::Histogram(data) => &data.data_points[0].exemplars,
            Data::ExponentialHistogram(data) => &data.data_points[0].exemplars,
            Data::Summary(_) => &[],
        }
    }
}

/// Adds `point`'s data point to `metric` if everything else about the two is the same.
fn append_if_same_metric(metric: &mut Metric, point: &Metric) -> bool {
    let is_same_metric = metric.name == point.name
        && metric.description == point.description
        && metric.unit == point.unit
        && metric.metadata == point.metadata;
    if !is_same_metric {
        return false;
    }
    match (&mut metric.data, &point.data) {
        (Some(Data::Gauge(all)), Some(Data::Gauge(one))) => {
            all.data_points.extend_from_slice(&one.data_points)
        }
        (Some(Data::Summary(all)), Some(Data::Summary(one))) => {
            all.data_points.extend_from_slice(&one.data_points);
        }
        (Some(Data::Sum(all)), Some(Data::Sum(one)))
            if all.aggregation_temporality == one.aggregation_temporality
                && all.is_monotonic == one.is_monotonic =>
        {
            all.data_points.extend_from_slice(&one.data_points);
        }
        (Some(Data::Histogram(all)), Some(Data::Histogram(one)))
            if all.aggregation_temporality == one.aggregation_temporality =>
        {
            all.data_points.extend_from_slice(&one.data_points);
        }
        (Some(Data::ExponentialHistogram(all)), Some(Data::ExponentialHistogram(one)))
            if all.aggregation_temporality == one.aggregation_temporality =>
        {
            all.data_points.extend_from_slice(&one.data_points);
        }
        _ => return false,
    }
    true
}
