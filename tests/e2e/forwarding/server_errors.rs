//! 500 and `INTERNAL`, which may mean a bad record or an outage.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};

use super::{counts_become, error_mentions, names, numbered, upstream};
use crate::support::{
    Folder, TestServer,
    backend::{Answer, Backend, Received, refuse},
    eventually, otlp,
};

const SCHEMES: [&str; 2] = ["http", "grpc"];

/// A server that forwards to a backend over HTTP and to another over gRPC, each with a copy of `rule`.
async fn forwarding_to(
    rule: impl FnMut(&Received) -> Answer + Clone + Send + 'static,
) -> (TestServer, [Backend; 2]) {
    let backends = SCHEMES.map(|_| Backend::start(rule.clone()));
    let tables =
        SCHEMES.iter().zip(&backends).map(|(scheme, backend)| upstream(scheme, &backend.url(scheme), ""));
    (Folder::with_config(&tables.collect::<String>()).serve(&[]).await, backends)
}

async fn both_become(server: &TestServer, counts: [u64; 3]) {
    for scheme in SCHEMES {
        counts_become(server, scheme, counts).await;
    }
}

/// Fails on a request that holds a span whose number `is_bad`.
fn failing_on(is_bad: fn(u64) -> bool) -> impl FnMut(&Received) -> Answer + Clone {
    move |request| {
        let holds_bad = request.spans().iter().any(|span| span.name.parse().is_ok_and(is_bad));
        if holds_bad { refuse(500) } else { Answer::Take }
    }
}

fn sum(name: &str, temporality: u8, number: u64) -> Value {
    let point = json!({ "timeUnixNano": (otlp::START + number).to_string(), "asInt": "1" });
    json!({ "name": name, "sum": { "aggregationTemporality": temporality, "dataPoints": [point] } })
}

async fn backlog_checks(folder: &Folder) -> (i32, Vec<Value>) {
    let doctor = folder.run(&["doctor", "--json"]).await;
    let mut checks = doctor.json()["checks"].as_array().unwrap().clone();
    checks.retain(|check| check["name"] == "backlog" && check["outcome"] == "failed");
    (doctor.code, checks)
}

#[tokio::test]
async fn bad_records_are_set_aside_and_the_rest_arrives_once() {
    let (server, backends) = forwarding_to(failing_on(|number| number % 13 == 1)).await;
    server.send(&numbered(1..=40)).await;
    both_become(&server, [0, 36, 4]).await;
    for backend in &backends {
        let good = names((1..=40).filter(|number| number % 13 != 1));
        assert_eq!((backend.span_names(), backend.spans().len()), (good, 36));
    }

    // They are tried again without being asked for, also after a restart.
    let folder = server.stop().await;
    backends.iter().for_each(|backend| backend.answer(|_| Answer::Take));
    both_become(&folder.serve(&[]).await, [0, 40, 0]).await;
    assert_eq!(backends.map(|backend| backend.spans().len()), [40, 40]);
}

#[tokio::test]
async fn a_lone_bad_record_fails_doctor_and_does_not_hold_back_the_next() {
    let mut picky = failing_on(|number| number == 1);
    let rule = move |request: &Received| if request.request.is_none() { refuse(400) } else { picky(request) };
    let (server, _backends) = forwarding_to(rule).await;
    server.send(&numbered([1])).await;
    for scheme in SCHEMES {
        error_mentions(&server, scheme, ": no").await;
    }
    let (code, stuck) = backlog_checks(&server.folder).await;
    assert_eq!((code, stuck.len()), (1, 2), "{stuck:?}");
    assert!(stuck[1]["detail"].as_str().unwrap().contains("HTTP 500"), "{stuck:?}");

    server.send(&numbered([2])).await;
    both_become(&server, [0, 1, 1]).await;
    assert_eq!(backlog_checks(&server.folder).await, (0, Vec::new()));
}

#[tokio::test]
async fn a_signal_full_of_bad_records_holds_back_neither_other_signals_nor_its_own_good_ones() {
    let (server, backends) = forwarding_to(|request: &Received| {
        if request.metric_names().iter().any(|name| name == "delta") { refuse(500) } else { Answer::Take }
    })
    .await;
    let deltas = |first: u64| (first..first + 20).map(|number| sum("delta", 1, number));
    server.send(&otlp::metrics(deltas(0))).await;
    server.send(&numbered(1..=5)).await;
    both_become(&server, [20, 5, 0]).await;
    for scheme in SCHEMES {
        error_mentions(&server, scheme, ": no").await;
    }
    assert_eq!(backlog_checks(&server.folder).await.1.len(), 2);

    server.send(&otlp::metrics(deltas(20).chain([sum("cumulative", 2, 0)]).chain(deltas(40)))).await;
    both_become(&server, [0, 6, 60]).await;
    for backend in backends {
        assert_eq!(
            backend.taken().iter().flat_map(Received::metric_names).collect::<Vec<_>>(),
            ["cumulative"]
        );
    }
}

#[tokio::test]
async fn one_good_record_is_found_among_many_bad_ones_that_look_the_same() {
    for status in [400, 500] {
        let (server, _backends) = forwarding_to(move |request: &Received| {
            let is_good = request.spans().iter().all(|span| span.span_id == 37_u64.to_be_bytes());
            if is_good { Answer::Take } else { refuse(status) }
        })
        .await;
        server.send(&otlp::traces((1..=70).map(|id| otlp::span(1, id, 0, "same", json!({}))))).await;
        both_become(&server, [0, 1, 69]).await;
    }
}

#[tokio::test]
async fn an_outage_sets_nothing_aside_even_if_empty_requests_still_work() {
    let failures = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&failures);
    let (server, backends) = forwarding_to(move |request: &Received| {
        if request.spans().is_empty() {
            return Answer::Take;
        }
        counter.fetch_add(1, Ordering::Relaxed);
        refuse(500)
    })
    .await;
    server.send(&numbered(1..=10)).await;
    eventually("many attempts have failed", async || failures.load(Ordering::Relaxed) > 26).await;
    both_become(&server, [10, 0, 0]).await;
    backends.iter().for_each(|backend| backend.answer(|_| Answer::Take));
    both_become(&server, [0, 10, 0]).await;
}

#[tokio::test]
async fn an_upstream_that_fails_on_and_off_gets_everything_without_a_replay() {
    // Each works for a moment just as the search for a bad record begins, and then fails again.
    let patterns: [fn(u32) -> bool; 3] = [
        |request| request == 5 || request > 12,
        |request| request % 5 == 0 || request > 40,
        |request| (5..7).contains(&request) || request > 13,
    ];
    let run = async |works: fn(u32) -> bool| {
        let mut requests = 0;
        let (server, backends) = forwarding_to(move |request: &Received| {
            // Empty requests always work, so nothing tells this from an upstream that refuses records.
            requests += u32::from(!request.spans().is_empty());
            if request.spans().is_empty() || works(requests) { Answer::Take } else { refuse(500) }
        })
        .await;
        server.send(&numbered(1..=30)).await;
        both_become(&server, [0, 30, 0]).await;
        for backend in backends {
            assert_eq!((backend.span_names(), backend.spans().len()), (names(1..=30), 30));
        }
    };
    tokio::join!(run(patterns[0]), run(patterns[1]), run(patterns[2]));
}

#[tokio::test]
async fn an_outage_in_the_middle_of_a_search_stops_it() {
    let (mut picky, mut is_down) = (failing_on(|number| number == 1), false);
    let (server, backends) = forwarding_to(move |request: &Received| {
        let spans = request.spans();
        is_down |= spans.len() == 2;
        if is_down { refuse(500) } else { picky(request) }
    })
    .await;
    server.send(&numbered(1..=64)).await;
    for (scheme, backend) in SCHEMES.iter().zip(&backends) {
        eventually("some are taken", async || !backend.spans().is_empty()).await;
        error_mentions(&server, scheme, "empty request").await;
    }
    assert_eq!(server.value("SELECT sum(rejected) FROM deliveries").await, 0);
    backends.iter().for_each(|backend| backend.answer(failing_on(|number| number == 1)));
    both_become(&server, [0, 63, 1]).await;
}

#[tokio::test]
async fn an_upstream_that_stops_accepting_empty_requests_still_gets_the_good_records() {
    let (mut picky, mut has_accepted_one) = (failing_on(|number| number == 1), false);
    let (server, _backends) = forwarding_to(move |request: &Received| {
        let is_empty = request.spans().is_empty();
        if is_empty && std::mem::replace(&mut has_accepted_one, true) { refuse(400) } else { picky(request) }
    })
    .await;
    server.send(&numbered(1..=7)).await;
    both_become(&server, [0, 6, 1]).await;
}
