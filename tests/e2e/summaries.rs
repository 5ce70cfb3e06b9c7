//! The aggregates behind the web UI, against plain SQL on the views, and the live tail.

use serde_json::{Value, json};

use crate::support::{
    TestServer,
    corpus::captures,
    otlp::{SECOND, START, chat, span, trace_id, traces, traces_of, with},
};

fn column(rows: &Value, keys: &[&str]) -> Value {
    let pick = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(pick).collect()
}

async fn assert_threads_match_their_view(server: &TestServer, kind: &str) {
    let (_, page) = server.get(&format!("/api/v1/threads?kind={kind}")).await;
    let fields = page["threads"][0].as_object().unwrap().keys().map(String::as_str);
    // Sums of floats depend on their order, and the views lack the other fields.
    let of_runs: &[&str] = if kind == "run" { &[] } else { &["parent_run_id", "status"] };
    let skipped = [&["cost_usd", "traces_with_spans"], of_runs].concat();
    let fields: Vec<&str> = fields.filter(|field| !skipped.contains(field)).collect();
    let rows = format!("(SELECT {kind}_id AS id, * FROM {kind}s) ORDER BY last_time DESC, id LIMIT 50");
    let rows = server.sql(&format!("SELECT {} FROM {rows}", fields.join(", "))).await;
    assert_eq!(column(&page["threads"], &fields), rows);
}

#[tokio::test]
async fn aggregates_agree_with_the_views() {
    let server = TestServer::start().await;
    for body in captures().iter().flat_map(|capture| &capture.bodies) {
        body.send_to(&server).await;
    }
    let (_, overview) = server.get("/api/v1/overview").await;
    let by = |name: &str| {
        format!(
            "SELECT {name} AS name, count(*), count_if(is_error), sum(input_tokens)::DOUBLE FROM llm_calls GROUP BY 1 \
             ORDER BY sum(cost_usd) DESC NULLS LAST, 2 DESC, 1"
        )
    };
    let sorted = |mut rows: Value| {
        rows.as_array_mut().unwrap().sort_by_key(Value::to_string);
        rows
    };
    for (slices, name) in [("models", "model"), ("agents", "coalesce(agent_name, service_name)")] {
        let shown = column(&overview[slices]["shown"], &["name", "count", "errors", "input_tokens"]);
        assert_eq!(sorted(shown), sorted(server.sql(&by(name)).await), "{slices}");
    }
    for series in ["traces", "llm_calls"] {
        let buckets = overview[series]["buckets"].as_array().unwrap();
        let in_buckets: i64 = buckets.iter().map(|bucket| bucket["count"].as_i64().unwrap()).sum();
        let stored = server.value(&format!("SELECT count(*) FROM {series}")).await;
        assert_eq!((&json!(in_buckets), &overview[series]["total"]["count"]), (&stored, &stored), "{series}");
    }

    assert_threads_match_their_view(&server, "conversation").await;

    let (_, findings) = server.get("/api/v1/findings").await;
    let grouped = "SELECT service_name, rule, level, attribute, count(*) FROM findings GROUP BY ALL";
    let (grouped, keys) =
        (server.sql(grouped).await, ["service_name", "rule", "level", "attribute", "count"]);
    assert_eq!(findings["total"], grouped.as_array().unwrap().len());
    assert_eq!(findings["shown"][0]["level"], "violation");
    for group in column(&findings["shown"], &keys).as_array().unwrap() {
        assert!(grouped.as_array().unwrap().contains(group), "{group}");
    }
}

#[tokio::test]
async fn an_overview_ranks_durations_and_keeps_the_unknown_unknown() {
    let server = TestServer::start().await;
    let lasting = |seconds: u64| {
        let end = json!({ "endTimeUnixNano": (START + seconds * SECOND).to_string() });
        with(chat(seconds, 1, 0, json!({})), end)
    };
    server.send(&traces((1..=100).map(lasting))).await;
    server.send(&traces_of("other", [lasting(5000)])).await;
    let (_, overview) = server.get("/api/v1/overview?service_name=test").await;
    let totals = json!([overview["traces"]["total"], overview["llm_calls"]["total"]]);
    assert_eq!(column(&totals, &["count", "p50_ms", "p95_ms", "p99_ms"])[0], json!([100, 50e3, 95e3, 99e3]));
    assert_eq!(column(&totals, &["input_tokens", "cost_usd", "unpriced_calls"])[1], json!([null, null, 100]));
    assert_eq!(overview["services"], json!(["other", "test"]));

    let (status, refusal) = server.get("/api/v1/overview?since=1h").await;
    assert_eq!(status, 400);
    assert!(refusal["error"]["message"].as_str().unwrap().contains("start_time"), "{refusal}");
}

#[tokio::test]
async fn runs_are_paged_and_found_by_id_or_parent() {
    let server = TestServer::start().await;
    let run = |number: u64| {
        let parent = (number > 58).then_some("run-01");
        span(
            number,
            1,
            0,
            "agent.run",
            json!({ "run.id": format!("run-{number:02}"), "parent_run_id": parent }),
        )
    };
    server.send(&traces((1..=60).map(run))).await;
    let ask = async |filter: &str| {
        let (_, page) = server.get(&format!("/api/v1/threads?kind=run&{filter}")).await;
        (
            page["threads"].as_array().unwrap().len(),
            page["threads"][0]["id"].clone(),
            page["has_more"].clone(),
        )
    };
    assert_threads_match_their_view(&server, "run").await;
    assert_eq!(ask("").await, (50, json!("run-01"), json!(true)));
    assert_eq!(ask("offset=50").await, (10, json!("run-51"), json!(false)));
    assert_eq!(ask("id=run-07").await, (1, json!("run-07"), json!(false)));
    assert_eq!(ask("parent_run_id=run-01").await, (2, json!("run-59"), json!(false)));
}

struct Tail(reqwest::Response, String);

impl Tail {
    async fn open(server: &TestServer, last_event_id: Option<&str>) -> Self {
        let mut request = server.http.get(format!("{}/api/v1/events", server.url));
        if let Some(id) = last_event_id {
            request = request.header("last-event-id", id);
        }
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(response, String::new())
    }

    /// Reads through the next event or comment that holds `words`, and returns all that came up to there.
    async fn until(&mut self, words: &str) -> String {
        loop {
            if let Some(end) = self.1.find(words).and_then(|at| Some(at + self.1[at..].find("\n\n")?)) {
                return self.1.drain(..end).collect();
            }
            let chunk = tokio::time::timeout(std::time::Duration::from_secs(90), self.0.chunk()).await;
            self.1 += str::from_utf8(&chunk.unwrap().unwrap().unwrap()).unwrap();
        }
    }
}

#[tokio::test]
async fn the_live_tail_resumes_across_a_restart_and_ends_at_shutdown() {
    let server = TestServer::start().await;
    let send =
        async |server: &TestServer, trace| server.send(&traces([span(trace, 1, 0, "step", json!({}))])).await;
    send(&server, 1).await;
    let mut tail = Tail::open(&server, None).await;
    send(&server, 2).await;
    let seen = tail.until(&trace_id(2)).await;
    assert!(!seen.contains(&trace_id(1)), "{seen}");
    let last_id = seen.lines().rev().find_map(|line| line.strip_prefix("id: ")).unwrap();

    send(&server, 3).await;
    let folder = server.stop().await;
    // A stream that was cut off, and not ended, reads as an error.
    tail.0.text().await.unwrap();

    let server = folder.serve(&[]).await;
    let mut tail = Tail::open(&server, Some(last_id)).await;
    let missed = tail.until(&trace_id(3)).await;
    assert!(!missed.contains(&trace_id(2)), "{missed}");
    assert_eq!(tail.until("keep-alive").await.trim(), ": keep-alive");
    assert_eq!(server.get("/api/v1/events?after=soon").await.0, 400);
}
