//! Retrying, splitting and draining, against an exporter that answers by a rule.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::json;
use spanbook_otlp::Seq;

use super::{
    config,
    outbox::{MemoryOutbox, SPAN_BYTES},
    until,
};
use crate::{Accepted, Export, ExportError, Exporter, Fault, Forwarder, LoopDetector, Records};

type Rule = Box<dyn FnMut(&[Seq]) -> Option<Fault> + Send>;

struct Scripted {
    rule: Mutex<Rule>,
    taken: Mutex<Vec<Seq>>,
    requests: Mutex<usize>,
}

impl Exporter for Scripted {
    fn export(&self, records: Records) -> Export<'_> {
        let seqs: Vec<Seq> = records.seqs().collect();
        *self.requests.lock().unwrap() += 1;
        let outcome = match self.rule.lock().unwrap()(&seqs) {
            Some(fault) => Err(ExportError::new(fault, "no")),
            None => {
                self.taken.lock().unwrap().extend(&seqs);
                Ok(Accepted { bytes: seqs.len() * SPAN_BYTES, ..Accepted::default() })
            }
        };
        Box::pin(async { outcome })
    }

    fn batch_bytes(&self) -> usize {
        100 * SPAN_BYTES
    }
}

struct Setup {
    outbox: Arc<MemoryOutbox>,
    upstream: Arc<Scripted>,
    forwarder: Forwarder,
}

impl Setup {
    async fn start(spans: u64, rule: impl FnMut(&[Seq]) -> Option<Fault> + Send + 'static) -> Self {
        let outbox = Arc::new(MemoryOutbox::default());
        outbox.commit(spans);
        let (taken, requests) = Default::default();
        let upstream = Arc::new(Scripted { rule: Mutex::new(Box::new(rule)), taken, requests });
        let configs = [config(json!({"protocol": "clickhouse", "endpoint": "http://unused.invalid"}))];
        let supply = |_: &_| Ok(Some(Arc::clone(&upstream) as _));
        let forwarder =
            Forwarder::start(&configs, outbox.clone(), LoopDetector::new("me"), supply).await.unwrap();
        Self { outbox, upstream, forwarder }
    }

    fn mend_upstream(&self) {
        *self.upstream.rule.lock().unwrap() = Box::new(|_| None);
    }

    async fn reports_an_error(&self) {
        until("an error is reported", || self.outbox.state().error.is_some()).await;
    }

    /// Waits for the lane to catch up. Then all but `bad` must have arrived, and been counted, once.
    async fn settles_without(&self, bad: &[Seq]) {
        until("the lane catches up", || {
            let state = self.outbox.state();
            state.cursor == state.last && state.replaying.is_empty()
        })
        .await;
        let state = self.outbox.state();
        let good: Vec<Seq> = (1..=state.last).filter(|seq| !bad.contains(seq)).collect();
        let mut taken = self.upstream.taken.lock().unwrap().clone();
        taken.sort();
        assert_eq!(taken, good);
        assert_eq!((state.delivered, state.set_aside.as_slice()), (good.len() as u64, bad));
    }
}

fn refusing(bad: Vec<Seq>) -> impl FnMut(&[Seq]) -> Option<Fault> {
    move |seqs| seqs.iter().any(|seq| bad.contains(seq)).then_some(Fault::Invalid)
}

#[tokio::test]
async fn exactly_the_bad_records_are_set_aside() {
    let case = |seed| async move {
        let mut random = fastrand::Rng::with_seed(seed);
        let (spans, share) = (random.u64(1..300), random.f32().powi(3));
        let bad: Vec<Seq> = (1..=spans).filter(|_| random.f32() < share).collect();
        let mut refuse = refusing(bad.clone());
        let mut outages = 3;
        let rule = move |seqs: &[Seq]| {
            let is_down = outages > 0 && random.u8(..10) == 0;
            outages -= i32::from(is_down);
            if is_down { Some(Fault::Unavailable) } else { refuse(seqs) }
        };
        // Good records follow, as they would in time, since bad ones at the very end rightly wait.
        Setup::start(spans + 100, rule).await.settles_without(&bad).await;
    };
    futures_util::future::join_all((0..40).map(case)).await;
}

#[tokio::test]
async fn a_lone_bad_record_waits_for_a_later_one_and_can_be_replayed() {
    let setup = Setup::start(1, refusing(vec![1])).await;
    setup.reports_an_error().await;
    assert_eq!(setup.outbox.state().cursor, 0);
    setup.outbox.commit(1);
    setup.settles_without(&[1]).await;

    let replay = || setup.outbox.0.send_modify(|state| state.replaying = state.set_aside.clone());
    replay();
    setup.settles_without(&[1]).await;
    setup.mend_upstream();
    replay();
    setup.settles_without(&[]).await;
}

#[tokio::test]
async fn many_batches_of_bad_records_do_not_block_what_follows() {
    let bad: Vec<Seq> = (1..=300).collect();
    Setup::start(450, refusing(bad.clone())).await.settles_without(&bad).await;
}

#[tokio::test]
async fn an_upstream_that_refuses_everything_loses_nothing_and_is_not_flooded() {
    let case = |fault| async move {
        let setup = Setup::start(1000, move |_| Some(fault)).await;
        setup.reports_an_error().await;
        let state = setup.outbox.state();
        assert_eq!((state.cursor, state.set_aside.len()), (0, 0), "{fault:?}");
        assert!(*setup.upstream.requests.lock().unwrap() < 500, "{fault:?}");
        setup.mend_upstream();
        setup.settles_without(&[]).await;
    };
    let faults = [
        Fault::Invalid,
        Fault::TooLarge,
        Fault::Unauthorized,
        Fault::Misdirected,
        Fault::Unavailable,
        Fault::Ambiguous,
    ];
    futures_util::future::join_all(faults.map(case)).await;
}

#[tokio::test]
async fn batches_shrink_to_what_the_upstream_takes() {
    let setup = Setup::start(3000, |seqs| (seqs.len() > 30).then_some(Fault::TooLarge)).await;
    setup.settles_without(&[]).await;
    // Splitting each batch of 100 anew would take 210 requests or more.
    assert!(*setup.upstream.requests.lock().unwrap() < 200);
}

#[tokio::test]
async fn progress_outlasts_a_store_that_cannot_save() {
    let setup = Setup::start(0, refusing(vec![5])).await;
    setup.outbox.0.send_modify(|state| state.saves_to_fail = 2);
    setup.outbox.commit(500);
    setup.settles_without(&[5]).await;
}

#[tokio::test]
async fn draining_serves_a_healthy_upstream_and_leaves_a_dead_one() {
    for (fault, delivered) in [(None, 1000), (Some(Fault::Unreachable), 0), (Some(Fault::Invalid), 0)] {
        let setup = Setup::start(1000, move |_| fault).await;
        let drain = setup.forwarder.drain(Duration::from_secs(3600));
        tokio::time::timeout(Duration::from_secs(30), drain).await.unwrap();
        assert_eq!((setup.outbox.state().cursor, setup.outbox.state().delivered), (delivered, delivered));
    }
}
