//! Data points as rows of `raw_points`. They are few and small, so each keeps its whole protobuf.

use duckdb::{Connection, Row};
use prost::Message;
use serde_json::Value as Json;
use spanbook_otlp::{Batch, Metric, Point, Record, Signal, plain};
use spanbook_schema::{
    rows::{PointNumbers, exemplar_json},
    time::{self, Timestamp},
};

use super::{FetchedTexts, Item, NewRow, NewTexts, TextIds, common_columns, not_empty};
use crate::error::{Result, StoreError};

struct Encoded<'r, 'a> {
    new: &'r NewRow<'a, Point>,
    numbers: PointNumbers,
    exemplars: Option<String>,
    attributes: String,
    exact: Vec<u8>,
}

fn encode<'r, 'a>(new: &'r NewRow<'a, Point>) -> Encoded<'r, 'a> {
    let point = &new.record.item;
    let exemplars = Some(point.exemplars()).filter(|exemplars| !exemplars.is_empty());
    Encoded {
        new,
        numbers: PointNumbers::of(point.data()),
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
        batch.points()
    }

    fn batch(records: Vec<Record<Self>>) -> Batch {
        Batch::Points(records)
    }

    fn append<'a>(connection: &Connection, rows: &[NewRow<'a, Self>], _: &mut NewTexts<'a>) -> Result<()> {
        let rows: Vec<Encoded<'_, '_>> = rows.iter().map(encode).collect();
        common_columns(&rows, |row| row.new)
            .time(|row| Self::time(row.new.record))
            .time(|row| time::from_nanos(row.new.record.item.start_time_unix_nano()))
            .text(|row| row.new.record.item.metric().name.as_str())
            .text(|row| not_empty(&row.new.record.item.metric().unit))
            .text(|row| row.numbers.kind)
            .text(|row| row.numbers.temporality())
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

    fn from_row(row: &Row<'_>, _: &mut TextIds) -> Result<Metric> {
        Metric::decode(row.get::<_, Vec<u8>>(0)?.as_slice()).map_err(StoreError::damaged)
    }

    fn restore(metric: Metric, _: &FetchedTexts) -> Result<Self> {
        Self::split(metric).pop().ok_or_else(|| StoreError::damaged("a stored metric has no data point"))
    }
}
