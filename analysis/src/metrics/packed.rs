//! The work of a trace that waits to settle. Under load those of several seconds wait at once, so they are kept small.

use std::sync::Arc;

use foldhash::HashSet;
use spanbook_otlp::TraceId;

use super::work::{Amounts, Labels, Work};
use crate::Analysis;

/// All the [`Work`] of one trace, in a third of its size.
pub struct PackedWork(Box<[PackedRow]>);

struct PackedRow {
    labels: Arc<Labels>,
    amounts: Amounts,
    /// The duration and the time to the first token. One that is not known is not a number.
    times_ms: [f64; 2],
}

/// The rows that one packer packs share their labels.
#[derive(Default)]
pub struct Packer(HashSet<Arc<Labels>>);

impl Packer {
    pub fn pack(&mut self, analysis: &Analysis) -> PackedWork {
        let pack_row = |Work { labels, amounts, duration_ms, time_to_first_token_ms, .. }| {
            let labels = self.0.get(&labels).cloned().unwrap_or_else(|| {
                let labels = Arc::new(labels);
                self.0.insert(Arc::clone(&labels));
                labels
            });
            PackedRow {
                labels,
                amounts,
                times_ms: [duration_ms, time_to_first_token_ms].map(|ms| ms.unwrap_or(f64::NAN)),
            }
        };
        PackedWork(Work::all_in(analysis).map(pack_row).collect())
    }
}

impl PackedWork {
    /// The rows lack their span and their start, which only a run that has settled before needs.
    pub fn unpack(&self, trace_id: Option<TraceId>) -> Vec<Work> {
        let unpack_row = |PackedRow { labels, amounts, times_ms }: &PackedRow| {
            let [duration_ms, time_to_first_token_ms] = times_ms.map(|ms| (!ms.is_nan()).then_some(ms));
            let (labels, amounts) = (Labels::clone(labels), *amounts);
            Work {
                trace_id,
                start_time: None,
                span_id: None,
                labels,
                amounts,
                duration_ms,
                time_to_first_token_ms,
            }
        };
        self.0.iter().map(unpack_row).collect()
    }
}
