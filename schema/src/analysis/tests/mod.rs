//! What the tests of the analysis share.

mod completeness;
mod corpus;
mod counting;
mod fixture;
mod messages;
mod prices;
mod runs;
mod scale;

use super::{Analysis, Observation, Observer, Prices, analyse};
use crate::{otlp::Batch, rows::Totals};

fn observe(batches: &[Batch]) -> Vec<Observation> {
    let mut observer = Observer::default();
    let mut observations = Vec::new();
    let mut seqs = 1..;
    for batch in batches {
        match batch {
            Batch::Spans(spans) => {
                observations.extend(spans.iter().zip(&mut seqs).map(|(span, seq)| observer.span(seq, span)))
            }
            Batch::Logs(logs) => {
                observations.extend(logs.iter().zip(&mut seqs).map(|(log, seq)| observer.log(seq, log)))
            }
            Batch::Points(points) => observations
                .extend(points.iter().zip(&mut seqs).map(|(point, seq)| observer.point(seq, point))),
        }
    }
    observations
}

fn analysed(batches: &[Batch]) -> Analysis {
    analyse(&observe(batches), &Prices::default())
}

fn totals(analysis: &Analysis) -> Totals {
    let mut totals = Totals { tool_calls: analysis.tool_calls.len() as i64, ..Totals::default() };
    analysis.llm_calls.iter().for_each(|call| totals.add(&Totals::of_call(call)));
    totals
}
