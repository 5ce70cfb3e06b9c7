//! One story, and what every implementation of `Query` must say of it.

/// Makes two tests of each `async fn(&TestServer)`: one on a server's own store, and one on ClickHouse.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::support::{TestServer, clickhouse::ClickHouse};

            #[tokio::test]
            async fn on_duckdb() {
                super::$test(&TestServer::start().await).await;
            }

            #[tokio::test]
            #[ignore = "needs ClickHouse"]
            async fn on_clickhouse() {
                let clickhouse = ClickHouse::start(1).await;
                super::$test(&clickhouse.reading_node().await).await;
            }
        }
    )+};
}

mod across_runs;
mod agents;
mod evaluations;
mod filters;
mod pages;
mod run_status;
mod tags;

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use spanbook_analysis::Settings;
use spanbook_clickhouse::{Reader, ReaderOptions};
use spanbook_schema::{
    ErrorCode,
    query::{
        Export, Query, Search, Sql, explained_search, inventory,
        manual::{COOKBOOK, Origin, View},
    },
};
use spanbook_store::{Limits, Options, Store};

use crate::{
    forget::{gauge, log},
    support::{
        TestServer,
        clickhouse::{ClickHouse, delivered},
        otlp::{self, SECOND, START, attributes, chat, span, trace_id, traces, traces_of, with},
    },
};

#[tokio::test]
async fn on_duckdb() {
    let server = TestServer::start().await;
    tell_the_story(&server).await;
    let folder = server.stop().await;
    let (settings, limits) = (Settings::default(), Limits::default());
    let options = Options {
        folder: folder.data(),
        settings,
        limits,
        lock_wait: Duration::ZERO,
        analyses_records: true,
        settled_after: Duration::from_secs(5),
        stalled_after: Duration::from_secs(900),
    };
    suite(&Store::open(options).unwrap()).await;
}

#[tokio::test]
async fn over_http() {
    let server = TestServer::start().await;
    tell_the_story(&server).await;
    suite(&spanbook::remote(&server.url)).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn on_clickhouse() {
    let clickhouse = ClickHouse::start(1).await;
    let collector = clickhouse.collector().await;
    tell_the_story(&collector).await;
    delivered(&collector).await;
    let Limits { query_time, query_memory_bytes } = Limits::default();
    let (store_id, url, settings) = ("suite".to_owned(), String::new(), Settings::default());
    let stalled_after = Duration::from_secs(900);
    let options = ReaderOptions {
        keeps_audit_log: true,
        analysis_threads: 2,
        store_id,
        url,
        settings,
        stalled_after,
        query_time,
        query_memory_bytes,
    };
    let reader =
        Reader::new(&from(json!({ "protocol": "clickhouse", "endpoint": clickhouse.url(0) })), options);
    tokio::spawn(reader.clone().unwrap().keep_analysing());
    suite(&*reader.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn over_http_on_two_shards() {
    let clickhouse = ClickHouse::start(2).await;
    let reading_node = clickhouse.reading_node().await;
    tell_the_story(&reading_node).await;
    suite(&spanbook::remote(&reading_node.url)).await;
}

/// Text that would end a string, or start a parameter, in one dialect or the other.
const AWKWARD: &str = r"it's \' {a:String} ? $1";

/// The span, from `start` seconds after `START` and for `seconds`.
fn lasting(span: Value, start: u64, seconds: u64) -> Value {
    let start = START + start * SECOND;
    with(span, json!({ "startTimeUnixNano": start, "endTimeUnixNano": start + seconds * SECOND }))
}

fn failed(span: Value) -> Value {
    with(span, json!({ "status": { "code": 2 } }))
}

/// The HTML of a page of the web UI.
async fn page(server: &TestServer, path: &str) -> String {
    let response = server.http.get(format!("{}{path}", server.url)).send().await.unwrap();
    assert_eq!(response.status(), 200, "{path}");
    response.text().await.unwrap()
}

fn story() -> Vec<Value> {
    let said =
        |role, text| json!([{ "role": role, "parts": [{ "type": "text", "content": text }] }]).to_string();
    let usage =
        |input, output| json!({ "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output });
    let ids = |run| json!({ "run.id": run, "session.id": AWKWARD, "user.id": "ann", "tier": ["gold", 7], "share": 0.5, "heat": 1.0 });
    let question = json!({
        "gen_ai.input.messages": said("user", "Wo ist die ÄRZTIN?"),
        "gen_ai.output.messages": said("assistant", "Hier."),
        "gen_ai.response.model": "gpt-4o-2024-08-06",
    });
    let tool = json!({
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup",
        "gen_ai.tool.call.arguments": r#"{"city":"Z\u00fcrich"}"#,
    });
    let exception = json!({ "name": "exception", "attributes": attributes(json!({ "exception.message": "disk melted" })) });
    let failed = json!({ "status": { "code": 2, "message": "Gateway sulked" }, "events": [exception] });
    let sub_agent = with(ids("child"), json!({ "parent_run_id": "parent" }));
    let bad_count = json!({ "gen_ai.request.model": "home-made", "gen_ai.usage.input_tokens": "5" });
    vec![
        traces([with(span(0xa1, 1, 0, "plan", ids("parent")), json!({ "endTimeUnixNano": 0 }))]),
        traces([chat(0xa1, 2, 1, with(usage(1000, 100), question))]),
        traces_of("tools", [with(span(0xa1, 3, 1, "execute_tool lookup", tool), failed)]),
        traces([lasting(span(0xa1, 1, 0, "plan", ids("parent")), 0, 4)]),
        traces([
            lasting(span(0xa2, 1, 0, "help", sub_agent), 10, 9),
            lasting(chat(0xa2, 2, 1, usage(30, 3)), 10, 2),
        ]),
        traces_of("stray", [lasting(chat(0xb1, 2, 1, bad_count), 20, 3)]),
        otlp::logs([
            with(log("noted", json!({})), json!({ "traceId": trace_id(0xa1) })),
            log("idle", json!({})),
        ]),
        otlp::metrics([gauge("queue", json!({}))]),
    ]
}

async fn tell_the_story(server: &TestServer) {
    for request in story().iter().chain(&story()) {
        server.send(request).await;
    }
}

async fn suite(query: &dyn Query) {
    sql(query).await;
    searches(query).await;
    one_trace(query).await;
    summaries(query).await;
    lists(query).await;
    exports(query).await;
}

fn from<T: DeserializeOwned>(fields: Value) -> T {
    serde_json::from_value(fields).unwrap()
}

/// Some fields of each item.
fn pick(items: impl Serialize, names: &[&str]) -> Value {
    let fields = |item: &Value| names.iter().map(|name| item[name].clone()).collect::<Value>();
    json!(items).as_array().unwrap().iter().map(fields).collect()
}

async fn sql(query: &dyn Query) {
    let rows = async |sql: &str| json!(query.sql(Sql::new(sql)).await.expect(sql).rows);
    assert_eq!(
        rows("SELECT root_name, span_count, input_tokens, history_complete, incomplete_reasons FROM traces ORDER BY trace_id").await,
        json!([["plan", 3, 1000, true, []], ["help", 2, 30, true, []], [null, 1, 5, false, ["no_root", "missing_parent"]]])
    );
    assert_eq!(
        rows("SELECT start_time, duration_ms, resource FROM spans WHERE name = 'plan';").await,
        json!([["2025-06-15T15:06:40Z", 4000.0, { "service.name": "test" }]])
    );
    assert_eq!(
        rows("SELECT run_id, root_run_id FROM runs ORDER BY 1").await,
        json!([["child", "parent"], ["parent", "parent"]])
    );
    assert_eq!(
        rows("SELECT count(*) FROM traces WHERE start_time > now() - INTERVAL 1 DAY").await,
        json!([[0]])
    );
    let calls_of_traces = "SELECT count(*), count(c.span_id) FROM spans s LEFT JOIN llm_calls c \
        ON s.trace_id = c.trace_id AND s.span_id = c.span_id WHERE s.trace_id IN (SELECT trace_id FROM traces)";
    assert_eq!(rows(calls_of_traces).await, json!([[6, 3]]));

    for view in View::all().filter(|view| matches!(view.origin(), Origin::Records | Origin::Analysis)) {
        let columns =
            query.sql(Sql::new(format!("SELECT * FROM {} LIMIT 0", view.name))).await.unwrap().columns;
        let mut names =
            [Vec::from_iter(columns.iter().map(|it| &*it.name)), view.columns().map(|it| it.0).collect()];
        names.iter_mut().for_each(|names| names.sort_unstable());
        assert_eq!(names[0], names[1], "{}", view.name);
    }
    let dialect = query.status().await.unwrap().dialect();
    for recipe in COOKBOOK {
        rows(&recipe.sql(dialect)).await;
    }
    for (limit, is_cut) in [(5, true), (6, false)] {
        let result =
            query.sql(Sql { limit: Some(limit), ..Sql::new("SELECT name FROM spans") }).await.unwrap();
        assert_eq!((result.rows.len(), result.truncated, result.hint.is_some()), (limit, is_cut, is_cut));
    }
    for wrong in ["SELECT nothing FROM spans", "SELEKT 1", "SELECT 1; SELECT 2", "DROP VIEW spans", ""] {
        assert_eq!(query.sql(Sql::new(wrong)).await.unwrap_err().code, ErrorCode::BadQuery, "{wrong}");
    }
}

async fn searches(query: &dyn Query) {
    for (filters, expected) in [
        (json!({}), "b1 a2 a1"),
        (json!({ "order_by": "duration" }), "a2 a1 b1"),
        (json!({ "order_by": "tokens" }), "a1 a2 b1"),
        (json!({ "order_by": "cost" }), "a1 a2 b1"),
        (json!({ "start_time": "2025-06-15T15:06:50Z", "end_time": "2025-06-15T15:06:50Z" }), "a2"),
        (json!({ "service_name": "tools" }), "a1"),
        (json!({ "operation_name": "execute_tool" }), "a1"),
        (json!({ "operation_name": "help" }), "a2"),
        (json!({ "min_duration_ms": 4000 }), "a2 a1"),
        (json!({ "status": "error" }), "a1"),
        (json!({ "history_complete": false, "has_attachment": false }), "b1"),
        (json!({ "conversation_id": AWKWARD, "user_id": "ann" }), "a2 a1"),
        (json!({ "run_id": "child" }), "a2"),
        (json!({ "model": "gpt-4o" }), "a2 a1"),
        (json!({ "model": "gpt-4" }), ""),
        (json!({ "agent": "stray" }), "b1"),
        (json!({ "tool": "lookup" }), "a1"),
        (json!({ "text": "die ärztin" }), "a1"),
        (json!({ "text": "zürich" }), "a1"),
        (json!({ "text": "SULKED" }), "a1"),
        (json!({ "text": "melted" }), "a1"),
        (json!({ "text": "content" }), ""),
        (json!({ "tags": { "session.id": AWKWARD, "tier": 7, "share": 0.5 } }), "a2 a1"),
        (json!({ "tags": { "gen_ai.usage.input_tokens": 30 } }), "a2"),
        (json!({ "tags": { "heat": 1, "share": "0.50" } }), "a2 a1"),
        (json!({ "tags": { "service.name": "stray" } }), "b1"),
        (json!({ "tags": { AWKWARD: "" } }), ""),
    ] {
        let (mut search, mut found) = (Search { limit: Some(2), ..from(filters.clone()) }, Vec::new());
        while {
            let page = query.search(search.clone()).await.unwrap();
            found.extend(page.traces.iter().map(|trace| trace.trace_id.to_string().split_off(30)));
            search.cursor = page.next_cursor;
            search.cursor.is_some()
        } {}
        assert_eq!(found.join(" "), expected, "{filters}");
    }
    let empty = explained_search(query, from(json!({ "tool": "lookpu", "text": "hier", "model": "gpt-4o" })))
        .await
        .unwrap();
    assert_eq!(
        pick(empty.why_empty.unwrap().emptied_by, &["filter", "existing"]),
        json!([["tool", ["lookup"]]])
    );
    for wrong in [json!({ "cursor": "x" }), json!({ "text": "long ".repeat(500) })] {
        assert_eq!(query.search(from(wrong)).await.unwrap_err().code, ErrorCode::BadRequest);
    }
    assert_eq!(query.search(from(json!({ "text": "k".repeat(2000) }))).await.unwrap().traces, []);
}

async fn one_trace(query: &dyn Query) {
    let reference = |digits: &str| format!("{:030}{digits}", 0).parse().unwrap();
    let trace = query.trace(reference("a1")).await.unwrap();
    assert_eq!(
        pick(&trace.spans, &["name", "duration_ms"]),
        json!([["plan", 4000.0], ["chat gpt-4o", 1000.0], ["execute_tool lookup", 1000.0]])
    );
    assert_eq!(
        (pick(&trace.logs, &["body"]), trace.row.totals.input_tokens),
        (json!([["noted"]]), Some(1000))
    );
    assert!(trace.findings.iter().any(|finding| finding.rule == "duplicate_span"));
    assert_eq!(query.trace(reference("b")).await.unwrap().row.span_count, 1);
    assert_eq!(query.trace(reference("a")).await.unwrap_err().code, ErrorCode::BadRequest);
    assert_eq!(query.trace(reference("cc")).await.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(query.trace_otlp(reference("cc")).await.unwrap_err().code, ErrorCode::NotFound);
    let every_version = otlp::from_json_lines(&query.trace_otlp(reference("a1")).await.unwrap());
    assert_eq!(otlp::records(every_version), otlp::records(story()[..4].iter().map(otlp::decode)));

    let conversation = query.conversation(AWKWARD.to_owned()).await.unwrap();
    assert_eq!((conversation.row.trace_count, conversation.row.totals.input_tokens), (2, Some(1030)));
    assert!(json!(conversation.messages).to_string().contains("ÄRZTIN"));
    assert_eq!(conversation.counted_llm_calls.len(), 2);
    assert_eq!(query.conversation("other".to_owned()).await.unwrap_err().code, ErrorCode::NotFound);
}

async fn summaries(query: &dyn Query) {
    let overview = query.overview(from(json!({}))).await.unwrap();
    assert_eq!(
        pick([&overview.traces.total], &["count", "errors", "p50_ms", "p99_ms"]),
        json!([[3, 1, 4000.0, 9000.0]])
    );
    assert_eq!(
        pick(&overview.llm_calls.buckets, &["input_tokens", "unpriced_calls"]),
        json!([[1000.0, 0], [30.0, 0], [5.0, 1]])
    );
    assert_eq!(
        pick(&overview.models.shown, &["name"]),
        json!([["gpt-4o-2024-08-06"], ["gpt-4o"], ["home-made"]])
    );
    assert_eq!(
        pick(&overview.agents.shown, &["name", "count", "p50_ms"]),
        json!([["test", 2, 1000.0], ["stray", 1, 3000.0]])
    );
    assert_eq!(
        pick(
            json!(overview.agents.shown)
                .as_array()
                .unwrap()
                .iter()
                .map(|agent| &agent["traces"])
                .collect::<Vec<_>>(),
            &["count", "errors", "p50_ms"]
        ),
        json!([[2, 1, 4000.0], [1, 0, 3000.0]])
    );
    assert_eq!(
        (pick(&overview.tools.shown, &["name", "errors"]), overview.tools.total),
        (json!([["lookup", 1]]), 1)
    );
    assert_eq!(overview.services, ["stray", "test", "tools"]);
    let of_tools = query.overview(from(json!({ "service_name": "tools" }))).await.unwrap();
    assert_eq!((of_tools.traces.total.count, of_tools.llm_calls.total.cost_usd), (1, None));
    assert!(query.overview(from(json!({ "start_time": "1h" }))).await.unwrap().is_empty());

    let services = inventory::services(query, 10).await.unwrap();
    assert_eq!(
        (services.len(), services.iter().map(|it| it.spans + it.logs + it.data_points).sum()),
        (3, 9_u64)
    );
    let status = query.status().await.unwrap();
    assert_eq!(
        pick(&status.signals, &["signal", "stored"]),
        json!([["traces", 7], ["logs", 2], ["metrics", 1]])
    );
    assert!(status.analysis.pending == 0 && status.size_bytes > 0);
}

async fn lists(query: &dyn Query) {
    let threads =
        async |filter| pick(query.threads(from(filter)).await.unwrap().threads, &["id", "input_tokens"]);
    assert_eq!(threads(json!({ "id": AWKWARD })).await, json!([[AWKWARD, 1030]]));
    assert_eq!(threads(json!({ "kind": "run" })).await, json!([["child", 30], ["parent", 1000]]));
    assert_eq!(threads(json!({ "kind": "run", "offset": 1 })).await, json!([["parent", 1000]]));
    assert_eq!(threads(json!({ "kind": "run", "parent_run_id": "parent" })).await, json!([["child", 30]]));
    assert_eq!(threads(json!({ "parent_run_id": "parent" })).await, json!([]));

    let findings = query.findings().await.unwrap();
    assert_eq!(findings.total, findings.shown.len());
    assert_eq!(
        pick(&findings.shown[..1], &["rule", "count", "trace_id"]),
        json!([["wrong_type", 1, trace_id(0xb1)]])
    );

    let (now, all) = (query.arrivals(None).await.unwrap(), query.arrivals(Some(0)).await.unwrap());
    assert_eq!((now.traces.len(), all.traces.len(), all.position), (0, 3, now.position));
    assert_eq!(query.arrivals(Some(all.position)).await.unwrap().traces, []);
}

async fn exports(query: &dyn Query) {
    let exported = async |request| {
        let (mut request, mut lines): (Export, _) = (from(request), Vec::new());
        loop {
            let page = query.export(request.clone()).await.unwrap();
            lines.extend(page.lines);
            request.cursor = page.next_cursor;
            if request.cursor.is_none() {
                return otlp::records(otlp::from_json_lines(&lines.join("\n")));
            }
        }
    };
    let sent = |requests: &[Value]| otlp::records(requests.iter().map(otlp::decode));
    assert_eq!(exported(json!({})).await, sent(&story()));
    assert_eq!(exported(json!({ "signals": ["metrics"] })).await, sent(&story()[7..]));
    assert_eq!(exported(json!({ "search": { "run_id": "child" } })).await, sent(&story()[4..5]));
    assert_eq!(query.export(from(json!({ "cursor": "x" }))).await.unwrap_err().code, ErrorCode::BadRequest);
}
