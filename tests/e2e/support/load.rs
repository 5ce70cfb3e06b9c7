//! Senders that keep a server busy and, like an SDK, send again what was refused.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    TestServer,
    backend::Backend,
    eventually,
    otlp::{chat, span, trace_id, traces},
};

pub(crate) const SPANS_PER_TRACE: u64 = 4;

/// Trace `number`: a root, and calls of one token that each carry `bytes` of text that barely compresses.
pub(crate) fn noisy_trace(number: u64, bytes: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(number);
    let call = |id| {
        let noise: String =
            (0..bytes).map(|at| if at % 16 == 0 { ' ' } else { random.alphabetic() }).collect();
        chat(number, id, 1, json!({ "gen_ai.usage.input_tokens": 1, "noise": noise }))
    };
    traces((2..=SPANS_PER_TRACE).map(call).chain([span(number, 1, 0, &number.to_string(), json!({}))]))
}

#[derive(Clone, Default)]
pub(crate) struct Sent {
    pub(crate) acknowledged: BTreeSet<u64>,
    /// The status of each answer that was not 200.
    pub(crate) refusals: Vec<u16>,
    bytes: usize,
}

pub(crate) struct Load {
    sent: Arc<Mutex<Sent>>,
    stop: CancellationToken,
    senders: JoinSet<()>,
}

impl Load {
    /// Each request is one [`noisy_trace`].
    pub(crate) fn start(server: &TestServer, bytes: usize) -> Self {
        const SENDERS: u64 = 3;
        let (sent, stop) =
            (Arc::new(Mutex::new(Sent { bytes, ..Sent::default() })), CancellationToken::new());
        let sender = |mut number: u64| {
            let (sent, stop, post) = (Arc::clone(&sent), stop.clone(), server.post("/v1/traces"));
            async move {
                while !stop.is_cancelled() {
                    let request = post.try_clone().unwrap().json(&noisy_trace(number, bytes));
                    let response = request.send().await.unwrap();
                    if response.status() == 200 {
                        sent.lock().unwrap().acknowledged.insert(number);
                        number += SENDERS;
                    } else {
                        sent.lock().unwrap().refusals.push(response.status().as_u16());
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        };
        Self { senders: (1..=SENDERS).map(sender).collect(), sent, stop }
    }

    pub(crate) fn sent(&self) -> Sent {
        self.sent.lock().unwrap().clone()
    }

    pub(crate) async fn grows_by(&self, traces: usize) {
        let before = self.sent().acknowledged.len();
        eventually("more is acknowledged", async || self.sent().acknowledged.len() >= before + traces).await;
    }

    pub(crate) async fn stop(self) -> Sent {
        self.stop.cancel();
        self.senders.join_all().await;
        self.sent.lock().unwrap().clone()
    }
}

impl Sent {
    /// Every acknowledged trace is there with all its text, and every trace is whole and counted once.
    pub(crate) async fn assert_stored(&self, server: &TestServer) {
        let calls = SPANS_PER_TRACE - 1;
        let whole = format!(
            "SELECT trace_id FROM spans JOIN traces USING (trace_id) GROUP BY trace_id \
             HAVING count(*) = {SPANS_PER_TRACE} AND max(input_tokens) = {calls} AND sum(length(attributes->>'noise')) = {}",
            calls as usize * self.bytes
        );
        let stored: BTreeSet<[String; 1]> = serde_json::from_value(server.sql(&whole).await).unwrap();
        let lost: Vec<_> =
            self.acknowledged.iter().filter(|number| !stored.contains(&[trace_id(**number)])).collect();
        assert!(lost.is_empty(), "lost {lost:?}: {}", server.log());
        assert_eq!(
            server.value("SELECT count(*) FROM store.raw_spans").await,
            stored.len() as u64 * SPANS_PER_TRACE
        );
    }

    pub(crate) fn assert_forwarded(&self, backend: &Backend) {
        let roots = backend.span_names();
        let lost: Vec<_> =
            self.acknowledged.iter().filter(|number| !roots.contains(&number.to_string())).collect();
        assert!(lost.is_empty(), "never forwarded: {lost:?}");
    }
}
