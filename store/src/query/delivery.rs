//! Where some spans stand with each upstream, read off its cursor and what it refused.

use duckdb::Connection;
use foldhash::HashMap;
use serde::Deserialize;
use spanbook_otlp::{Seq, Signal};
use spanbook_schema::query::TraceDelivery;

use crate::{error::Result, select};

#[derive(Deserialize)]
struct Lane {
    upstream: String,
    start: Seq,
    cursor: Seq,
    rejected_unnamed: u64,
    last_error: Option<String>,
}

#[derive(Deserialize)]
struct SetAside {
    upstream: String,
    seq: Seq,
    reason: String,
    is_replaying: bool,
}

pub(super) fn of_spans(connection: &Connection, seqs: &[Seq]) -> Result<Vec<TraceDelivery>> {
    let lanes = "FROM store.lanes WHERE signal = ? ORDER BY upstream";
    let lanes: Vec<Lane> = select::rows(connection, lanes, [Signal::Traces.name()])?;
    if lanes.is_empty() {
        return Ok(Vec::new());
    }
    let set_aside = "FROM store.set_aside WHERE seq BETWEEN ? AND ?";
    let set_aside: Vec<SetAside> =
        select::rows(connection, set_aside, [seqs.iter().min(), seqs.iter().max()])?;
    let set_aside: HashMap<_, _> = set_aside.iter().map(|span| ((&span.upstream, span.seq), span)).collect();
    let of_lane = |lane: &Lane| {
        let mut delivery = TraceDelivery { upstream: lane.upstream.clone(), ..TraceDelivery::default() };
        for &seq in seqs {
            match set_aside.get(&(&lane.upstream, seq)) {
                Some(span) if span.is_replaying => delivery.pending += 1,
                Some(span) => {
                    delivery.rejected += 1;
                    delivery.error.get_or_insert_with(|| span.reason.clone());
                }
                None if seq <= lane.start => delivery.skipped += 1,
                None if seq <= lane.cursor => delivery.delivered += 1,
                None => delivery.pending += 1,
            }
        }
        delivery.is_uncertain = delivery.delivered > 0 && lane.rejected_unnamed > 0;
        if delivery.pending > 0 && delivery.error.is_none() {
            delivery.error.clone_from(&lane.last_error);
        }
        delivery
    };
    Ok(lanes.iter().map(of_lane).collect())
}
