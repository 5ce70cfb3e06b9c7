//! Picks out the log records and data points that no trace's page shows.

use serde_json::json;
use spanbook_otlp::{Batch, Point, Record, Signal, plain};
use spanbook_schema::{
    Listed,
    outbox::Stored,
    query::for_pages::{LooseRecords, LooseRecordsOf},
    rows::{Finding, LogRow, PointNumbers},
    time,
};

use crate::{Analysis, Observer, Settings};

const MOST_RECORDS: usize = 200;

/// `records` must hold those that are asked for, and may hold others.
pub fn loose_records(wanted: &LooseRecordsOf, records: &[Stored], settings: &Settings) -> LooseRecords {
    match wanted {
        LooseRecordsOf::Trace(id) => {
            let mut logs: Vec<_> = records
                .iter()
                .flat_map(|stored| stored.batch.logs())
                .filter(|log| log.trace_id() == Some(*id))
                .collect();
            logs.sort_by_key(|log| log.time_unix_nano());
            let shares = Analysis::of_records(records, settings).rows.conversations.into_iter();
            LooseRecords {
                records: Listed::at_most(MOST_RECORDS, logs, |log| (Signal::Logs, LogRow::from(log))),
                finding: None,
                conversation_ids: shares
                    .filter(|it| it.share.trace_id == Some(*id))
                    .map(|it| it.conversation_id)
                    .collect(),
            }
        }
        LooseRecordsOf::Finding { service_name, rule, attribute } => {
            let is_wanted =
                |it: &Finding| (&it.service_name, &it.rule, &it.attribute) == (service_name, rule, attribute);
            example(records, settings, is_wanted).unwrap_or_default()
        }
    }
}

/// A finding does not name its record, so each record is analysed alone until one gives it.
fn example(
    records: &[Stored],
    settings: &Settings,
    is_wanted: impl Fn(&Finding) -> bool,
) -> Option<LooseRecords> {
    let mut observer = Observer::new(settings);
    for Stored { seqs, batch, .. } in records.iter().filter(|stored| stored.batch.signal() != Signal::Traces)
    {
        for (index, seq) in seqs.iter().enumerate().rev() {
            let alone = crate::analyse(&[observer.record(*seq, batch, index)], settings).rows;
            let Some(finding) = alone.findings.into_iter().find(&is_wanted) else { continue };
            let row = match &**batch {
                Batch::Points(points) => point_row(&points[index]),
                _ => LogRow::from(&batch.logs()[index]),
            };
            return Some(LooseRecords {
                records: Listed { total: 1, shown: vec![(batch.signal(), row)] },
                finding: Some(finding),
                conversation_ids: alone.conversations.into_iter().map(|it| it.conversation_id).collect(),
            });
        }
    }
    None
}

fn point_row(Record { origin, item: point }: &Record<Point>) -> LogRow {
    let PointNumbers { kind, value, count, sum, .. } = PointNumbers::of(point.data());
    let mut body =
        json!({ "type": kind, "unit": point.metric().unit, "value": value, "count": count, "sum": sum });
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    LogRow {
        time: time::from_nanos(point.time_unix_nano()),
        trace_id: None,
        span_id: None,
        service_name: origin.service_name().map(str::to_owned),
        severity: None,
        severity_number: None,
        event_name: Some(point.metric().name.clone()),
        body,
        attributes: plain::to_object(point.attributes()),
        resource: plain::to_object(origin.resource_attributes()),
    }
}
