//! Several reading nodes divide the analysis, and one of them keeps the audit log.

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::{assert_says, refusal, same_answers::assert_same_views};
use crate::{
    access::secret,
    alerts::{sql_rule, told},
    audit::history,
    forget::{forget, turn},
    support::{
        Folder, TestServer,
        backend::Backend,
        clickhouse::{ClickHouse, caught_up, slices},
        eventually,
        otlp::{START, attributes, chat, logs, span, trace_id, traces},
    },
};

/// One of the reports of a call, each of which is in a trace of its own.
fn report(call: u64, copy: u64) -> Value {
    let pairs = json!({ "gen_ai.response.id": format!("r{call}"), "gen_ai.usage.input_tokens": 10 });
    traces([chat(1000 * copy + call, 1, 0, pairs)])
}

/// Traces that get further spans, and untraced log records, all of one of four conversations.
fn conversation_step(step: u64) -> Value {
    let session = format!("session-{}", step % 4);
    if step % 5 == 4 {
        let (time, prompt) = (
            (START + step).to_string(),
            json!({ "session.id": session, "prompt": format!("question {step}") }),
        );
        return logs([
            json!({ "timeUnixNano": time, "eventName": "user_prompt", "attributes": attributes(prompt) }),
        ]);
    }
    traces([chat(
        9000 + step % 24,
        2 + step,
        1,
        json!({ "session.id": session, "gen_ai.usage.input_tokens": 100 + step }),
    )])
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn records_that_tie_traces_of_several_nodes_count_once() {
    let (clickhouse, alone) = (ClickHouse::start(1).await, TestServer::start().await);
    let first = clickhouse.reading_node().await;
    let second = clickhouse.further_node(&[&first], "").await;
    let third = clickhouse.further_node(&[&first, &second], "analysis_threads = 1").await;
    let mut requests: Vec<Value> =
        (1..=30).flat_map(|call| [1, 2, 3].map(|copy| report(call, copy))).collect();
    requests.extend((0..80).map(conversation_step));
    let mut random = fastrand::Rng::with_seed(1);
    random.shuffle(&mut requests);
    let mut nodes = vec![first, second, third];
    for (number, requests) in requests.chunks(requests.len().div_ceil(4)).enumerate() {
        for request in requests {
            tokio::join!(alone.send(request), nodes[random.usize(..nodes.len())].send(request));
        }
        // Each node delivers what it took before it answers.
        for node in &nodes {
            caught_up(node).await;
        }
        assert_same_views(&alone, &nodes[number % nodes.len()]).await;
        if number == 1 {
            let leaving = nodes.pop().unwrap();
            assert_ne!(leaving.get("/api/v1/status").await.1["analysis"]["analyses"], 0);
            leaving.stop().await;
        }
    }
    assert_eq!(nodes[0].value("SELECT count(*) FROM llm_calls WHERE input_tokens = 10").await, 30);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_node_that_was_frozen_past_its_claim_forgets_what_it_remembered() {
    let clickhouse = ClickHouse::start(1).await;
    let first = clickhouse.reading_node().await;
    let second = clickhouse.further_node(&[&first], "").await;
    let add_a_call_to_each = async |id: u64| {
        first
            .send(&traces(
                (1..=20).map(|trace| chat(trace, id, 1, json!({ "gen_ai.usage.input_tokens": id }))),
            ))
            .await;
        caught_up(&first).await;
        let totals = "SELECT count(*), sum(llm_calls), (SELECT count(*) FROM llm_calls) FROM traces";
        assert_eq!(first.row(totals).await, json!([20, 20 * (id - 1), 20 * (id - 1)]));
    };
    add_a_call_to_each(2).await;
    kill_process(second.pid(), Signal::STOP).unwrap();
    add_a_call_to_each(3).await;
    assert_eq!(slices(&first).await, 32);
    kill_process(second.pid(), Signal::CONT).unwrap();
    eventually("it has its slices back", async || (slices(&first).await, slices(&second).await) == (16, 16))
        .await;
    add_a_call_to_each(4).await;

    // An insert that was under way when its node froze is refused.
    let late =
        "INSERT INTO agents.units SELECT * REPLACE (claim_end - 20000000 AS claim_end) FROM agents.units";
    let url = clickhouse.url(0).replace("/agents", "");
    assert_says(
        first.http.post(url).body(late).send().await.unwrap().text().await.unwrap(),
        &["claim_has_not_ended"],
    );
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_new_record_of_an_open_run_replaces_few_rows() {
    let clickhouse = ClickHouse::start(1).await;
    let node = clickhouse.reading_node().await;
    let call = |id| chat(1, id, 1, json!({ "gen_ai.usage.input_tokens": 1 }));
    node.send(&traces((2..802).map(call))).await;
    assert_eq!(node.value("SELECT sum(input_tokens) FROM traces").await, 800);
    let before = clickhouse.sql("SELECT max(version) FROM agents.units").await[0][0].clone();
    // Were the earlier records read again, their tokens would now be missing.
    clickhouse.sql("TRUNCATE TABLE agents.raw_spans").await;
    node.send(&traces([call(802)])).await;
    assert_eq!(
        node.row("SELECT sum(input_tokens), (SELECT count(*) FROM llm_calls) FROM traces").await,
        json!([801, 801])
    );
    let rewritten =
        format!("SELECT sum(length(records.digest)) <= 17 FROM agents.units WHERE version > {before}");
    assert_eq!(clickhouse.sql(&rewritten).await, json!([[1]]));

    node.send(&traces([span(1, 1, 0, "the root", json!({}))])).await;
    assert_eq!(
        node.row("SELECT sum(span_count), (SELECT count(*) FROM llm_calls) FROM traces").await,
        json!([802, 801])
    );
    assert_eq!(
        clickhouse.sql("SELECT toInt32(countIf(NOT is_empty)) FROM agents.units FINAL").await,
        json!([[1]])
    );
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn the_audit_node_alone_takes_events_and_sends_alerts() {
    let (clickhouse, webhook) = (ClickHouse::start(1).await, Backend::healthy());
    let (audit_node, rule) =
        ("http://first.example:4318", sql_rule("any", &webhook, "SELECT trace_id AS key FROM traces"));
    let settings =
        |url: &str, more: &str| format!("url = '{url}'\naudit_node = '{audit_node}'\n{more}\n{rule}");
    let first = clickhouse.reading_node_with(&settings(audit_node, "")).await;
    let second =
        clickhouse.reading_node_with(&settings("http://second.example:4318", "analysis_threads = 0")).await;
    second.send(&turn(1, json!({}), "hello")).await;
    assert_eq!(second.value("SELECT count(*) FROM traces").await, 1);
    assert_eq!((slices(&first).await, slices(&second).await), (32, 0));
    assert_eq!(told(&webhook, 1).await, [format!("firing {}", trace_id(1))]);
    let status = second.get("/api/v1/status").await.1;
    assert_eq!((&status["audit_node"], &status["server"]["alert_rules"]), (&json!(audit_node), &json!([])));

    assert_eq!(first.post_json("/api/v1/audit/events", &history("d", "passed")).await.0, 200);
    let (status, reply) = second.post_json("/api/v1/audit/events", &history("e", "passed")).await;
    assert_says(format!("{status} {reply}"), &["403", "keeps no audit log", audit_node]);
    for query in ["SELECT * FROM decisions", "SELECT * FROM alerts"] {
        assert_says(refusal(&second, query).await, &[audit_node]);
    }
    let overview = second.http.get(&second.url).send().await.unwrap().text().await.unwrap();
    assert!(overview.contains(audit_node) && !overview.contains("no alert fires"));
    second.folder.run(&["forget", "--trace", &trace_id(1)]).await.fails_with(2, &[audit_node, "first"]);
    first.stop().await;
    let warning = async || second.get("/api/v1/status").await.1["analysis"]["last_error"].to_string();
    eventually("it finds that it is alone", async || warning().await.contains("no node analyses")).await;
    second.stop().await.run(&["audit", "list"]).await.fails_with(2, &[audit_node]);
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn a_forget_and_new_prices_on_one_node_reach_the_other() {
    let clickhouse = ClickHouse::start(1).await;
    let first = clickhouse.reading_node().await;
    let token = format!(
        "[[token]]\nname = 'team'\nsecret = '{}'\nscopes = ['read']\nservices = ['test']\n",
        secret("team")
    );
    let second = Folder::with_config(&format!("{}audit_node = '{}'\n{token}", clickhouse.query(), first.url))
        .serve(&[])
        .await;
    eventually("the slices are divided", async || slices(&first).await == 16).await;
    let seen_by_the_team = async || {
        let reply =
            second.http.get(format!("{}/api/v1/traces", second.url)).bearer_auth(secret("team")).send().await;
        reply.unwrap().json::<Value>().await.unwrap()["traces"].as_array().map(Vec::len)
    };
    let calls = |id| {
        traces((1..=20).map(move |trace| {
            chat(
                trace,
                id,
                1,
                json!({ "gen_ai.usage.input_tokens": 1_000_000, "user.id": format!("user-{}", trace % 2) }),
            )
        }))
    };
    first.send(&calls(2)).await;
    caught_up(&first).await;
    assert_eq!(seen_by_the_team().await, Some(20));
    forget(&first.folder, &["--user", "user-0", "--quick"]).await;
    assert_eq!(seen_by_the_team().await, Some(10));
    // No node brings back from its memory what was forgotten.
    first.send(&calls(3)).await;
    assert_eq!(first.value("SELECT sum(llm_calls) FROM traces").await, 30);

    let folder = first.stop().await;
    folder.configure(&(clickhouse.query() + "[[price]]\nmodel = 'gpt-4o'\ninput = 1.0\noutput = 1.0"));
    let first = folder.serve(&[]).await;
    eventually("the price applies", async || first.value("SELECT sum(cost_usd) FROM traces").await == 30.0)
        .await;
    assert_eq!(slices(&first).await, 32);
    assert_says(second.log(), &["started later with other rules"]);
}
