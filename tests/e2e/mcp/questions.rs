//! Questions that people ask, each answered in at most three calls.
//!
//! An argument is either in the question, or is `$N/pointer`: a value from the Nth reply. So no call
//! knows an id that a reader would not.

use serde_json::{Value, json};

use super::planted::{self, trace_id};
use crate::{
    forget::log,
    support::{
        TestServer,
        mcp::{Era, Mcp},
        otlp::{logs, span_id, with},
    },
};

struct Question {
    asks: &'static str,
    calls: Vec<(&'static str, Value)>,
    /// What the last reply must hold, by JSON pointer.
    answer: Value,
}

fn ask(asks: &'static str, calls: &[(&'static str, Value)], answer: Value) -> Question {
    Question { asks, calls: calls.to_vec(), answer }
}

fn search(filters: Value) -> (&'static str, Value) {
    ("SearchTraces", filters)
}

fn service(name: &str) -> (&'static str, Value) {
    search(json!({ "service_name": name }))
}

fn open_first() -> (&'static str, Value) {
    ("GetTrace", json!({ "trace_id": "$0/traces/0/trace_id" }))
}

fn about_failures() -> Vec<Question> {
    let cause = json!({ "trace_id": "$1/trace_id", "span_id": "$1/diagnosis/root_cause/span_id" });
    let pair = json!({ "trace_id": "$0/traces/1/trace_id", "other_trace_id": "$0/traces/0/trace_id" });
    vec![
        ask(
            "Why did the nightly migration fail?",
            &[search(json!({ "run_id": "nightly-migration" })), open_first()],
            json!({
                "/span_count": 5000,
                "/diagnosis/root_cause/tool_name": "check_constraints",
                "/diagnosis/root_cause/message": "duplicate key 88213 violates invoices_pkey",
                "/diagnosis/root_cause/path/shown/1/name": "step 1200",
                "/diagnosis/propagated_errors": 4,
                "/diagnosis/other_errors/shown/0/message": "batch is empty",
            }),
        ),
        ask(
            "What was the migration's failing tool given?",
            &[service("migration"), open_first(), ("GetSpan", cause)],
            json!({
                "/arguments": r#"{"table":"invoices"}"#,
            }),
        ),
        ask(
            "Which run hit a duplicate key?",
            &[search(json!({ "text": "DUPLICATE KEY" }))],
            json!({
                "/traces/0/trace_id": trace_id(planted::DEEP), "/traces/1": null,
            }),
        ),
        ask(
            "Is the researcher stuck?",
            &[service("research"), open_first()],
            json!({
                "/diagnosis/loops/shown/0/tool_name": "web_search",
                "/diagnosis/loops/shown/0/count": 12,
                "/diagnosis/loops/shown/0/same_result": true,
            }),
        ),
        ask(
            "Did the digest get over its errors?",
            &[service("digest"), open_first()],
            json!({
                "/diagnosis/root_cause/error_type": "429", "/diagnosis/root_cause/recovered": true,
                "/diagnosis/retries/shown/0/attempts": 4, "/diagnosis/retries/shown/0/lost_ms": 7000.0,
            }),
        ),
        ask(
            "What changed between the refund that worked and the one that failed?",
            &[service("billing"), ("CompareTraces", pair)],
            json!({
                "/first_difference/aspect": "system_prompt",
                "/first_difference/other_trace/value": "You handle refunds. Be quick.",
                "/first_different_step/trace/name": "execute_tool verify_order",
            }),
        ),
        ask(
            "Did the canary fail?",
            &[search(json!({ "tags": { "deployment.track": "canary" }, "status": "error" }))],
            json!({
                "/traces/0/trace_id": trace_id(planted::BAD), "/traces/1": null,
            }),
        ),
        ask(
            "Is any trace incomplete, and what does it lack?",
            &[search(json!({ "history_complete": false })), open_first()],
            json!({
                "/trace_id": trace_id(planted::LOST),
                "/diagnosis/missing/shown/0/reason": "missing_parent",
                "/diagnosis/missing/shown/0/span_id": span_id(0xdead),
            }),
        ),
    ]
}

fn about_time_and_cost() -> Vec<Question> {
    let attachment = json!({ "trace_id": "$1/trace_id", "span_id": "$1/spans/1/span_id" });
    let by_user =
        "SELECT user_id FROM traces WHERE user_id IS NOT NULL GROUP BY 1 ORDER BY sum(cost_usd) DESC";
    vec![
        ask(
            "Which run of the last day was slowest, and did it carry an attachment?",
            &[search(json!({ "start_time": "24h", "order_by": "duration", "limit": 1 }))],
            json!({
                "/traces/0/trace_id": trace_id(planted::SLOW), "/traces/0/has_attachment": true,
            }),
        ),
        ask(
            "Where did the run of over a minute spend its time?",
            &[search(json!({ "min_duration_ms": 60_000 })), open_first()],
            json!({
                "/diagnosis/critical_path/spans/shown/0/name": "execute_tool ocr",
                "/diagnosis/critical_path/spans/shown/0/critical_ms": 92_000.0,
                "/diagnosis/critical_path/spans/total": 3,
            }),
        ),
        ask(
            "What was attached?",
            &[search(json!({ "has_attachment": true })), open_first(), ("GetSpan", attachment)],
            json!({
                "/input/0/parts/1": { "type": "blob", "modality": "image", "mime_type": "image/png", "size_bytes": 30_000 },
                "/cut_fields": [],
            }),
        ),
        ask(
            "What made the analyst's run so expensive?",
            &[service("analytics"), open_first()],
            json!({
                "/input_tokens": 121_900,
                "/diagnosis/usage/costliest_calls/shown/0/input_tokens": 120_000,
                "/diagnosis/context/largest_growth_tokens": 119_000,
            }),
        ),
        ask(
            "Was an answer of the largest run cut short?",
            &[search(json!({ "order_by": "tokens" })), open_first()],
            json!({
                "/trace_id": trace_id(planted::COSTLY), "/diagnosis/cut_answers/shown/0/span_id": span_id(6),
            }),
        ),
        ask(
            "Does u-17's agent use the cache as its context grows?",
            &[search(json!({ "user_id": "u-17" })), open_first()],
            json!({
                "/trace_id": trace_id(planted::LOOPING),
                "/diagnosis/context/last_input_tokens": 4400, "/diagnosis/context/cache_read_share": 0.0,
            }),
        ),
        ask(
            "Which user costs most?",
            &[("QuerySql", json!({ "query": by_user }))],
            json!({ "/rows/0/0": "u-42" }),
        ),
        ask(
            "Which tools fail most?",
            &[
                ("DescribeSchema", json!({ "view": "tool_calls" })),
                ("QuerySql", json!({ "query": "$0/examples/0/sql" })),
            ],
            json!({
                "/columns/2/name": "failures", "/rows/0/2": 1, "/rows/4/2": 1, "/rows/5/2": 0,
            }),
        ),
    ]
}

fn about_conversations() -> Vec<Question> {
    let logged = (
        "GetConversation",
        json!({ "conversation_id": "$0/why_empty/logs_only_conversations/0/conversation_id" }),
    );
    let booking = ("GetConversation", json!({ "conversation_id": "$0/traces/0/conversation_id" }));
    vec![
        ask(
            "What was claude-code asked, and did its tool work?",
            &[service("claude-code"), logged.clone()],
            json!({
                "/messages/0/text": "Rename the flaky fixture.",
                "/messages/1/parts/0/name": "Bash", "/messages/1/parts/0/is_error": true,
            }),
        ),
        ask(
            "How many tokens went to the flaky fixture?",
            &[search(json!({ "text": "Flaky Fixture" })), logged],
            json!({
                "/input_tokens": 700, "/output_tokens": 60,
            }),
        ),
        ask(
            "How did the booking of a table go?",
            &[search(json!({ "text": "book a table" })), booking],
            json!({
                "/message_count": 7, "/messages/3/text": "yes", "/messages/5/text": "yes", "/messages/6/text": "Booked for 19:30.",
            }),
        ),
        ask(
            "Who asked about 发票?",
            &[search(json!({ "text": "发票" }))],
            json!({
                "/traces/0/trace_id": trace_id(planted::CHINESE), "/traces/1": null,
            }),
        ),
    ]
}

fn about_the_store() -> Vec<Question> {
    let corrected =
        search(json!({ "service_name": "$0/why_empty/emptied_by/0/existing/0", "status": "error" }));
    let verify =
        json!({ "decision_id": "$1/diagnosis/decisions/shown/0/decision_id", "revision": "9be77d0" });
    vec![
        ask(
            "Did Biling fail?",
            &[search(json!({ "service_name": "Biling", "status": "error" })), corrected],
            json!({
                "/traces/0/trace_id": trace_id(planted::BAD),
            }),
        ),
        ask(
            "Why is there nothing from the digest in the last hour?",
            &[search(json!({ "service_name": "digest", "start_time": "1h" }))],
            json!({
                "/traces": [], "/why_empty/emptied_by/0/filter": "start_time", "/why_empty/emptied_by/1": null,
            }),
        ),
        ask(
            "Did the researcher fail?",
            &[search(json!({ "service_name": "research", "status": "error", "model": "gpt-4o" }))],
            json!({
                "/why_empty/explanation": "Each filter matches alone, but not all together: try without service_name or status.",
            }),
        ),
        ask(
            "Which run was rate limited?",
            &[search(json!({ "tags": { "error.type": 429 } }))],
            json!({
                "/traces/0/trace_id": trace_id(planted::RETRIED),
            }),
        ),
        ask(
            "What should be fixed in the planner's instrumentation?",
            &[service("planning"), open_first()],
            json!({
                "/diagnosis/violations/shown/0/rule": "wrong_type",
                "/diagnosis/violations/shown/0/attribute": "gen_ai.usage.output_tokens",
            }),
        ),
        ask(
            "Does anything arrive?",
            &[("GetStatus", json!({}))],
            json!({
                "/signals/1/stored": 3, "/services/0/service_name": "concierge", "/findings/0/level": "violation",
            }),
        ),
        ask(
            "May revision 9be77d0 ship on the verdict for the good refund run?",
            &[
                search(json!({ "service_name": "billing", "status": "ok" })),
                open_first(),
                ("VerifyDecision", verify),
            ],
            json!({
                "/release": false, "/rules/stale": true,
            }),
        ),
    ]
}

/// Returns what was wrong.
async fn put(mcp: &Mcp, Question { asks, calls, answer }: Question) -> Vec<String> {
    assert!(calls.len() <= 3);
    let mut replies = json!([]);
    for (tool, mut arguments) in calls {
        for argument in arguments.as_object_mut().unwrap().values_mut() {
            if let Some(pointer) = argument.as_str().and_then(|text| text.strip_prefix('$')) {
                let Some(found) = replies.pointer(&format!("/{pointer}")) else {
                    return vec![format!("{asks} There is no {pointer} in {replies}")];
                };
                *argument = found.clone();
            }
        }
        replies.as_array_mut().unwrap().push(mcp.call(tool, arguments).await);
    }
    let last = replies.as_array().unwrap().last().unwrap();
    let check = |(pointer, expected): (&String, &Value)| {
        let found = last.pointer(pointer).unwrap_or(&Value::Null);
        (found != expected).then(|| format!("{asks} {pointer} is {found}, not {expected}"))
    };
    answer.as_object().unwrap().iter().filter_map(check).collect()
}

#[tokio::test]
async fn each_question_is_answered_on_both_transports_in_both_eras() {
    let server = planted::server().await;
    for era in [Era::Handshake, Era::Stateless] {
        for mcp in [Mcp::over_http(&server, era).await, Mcp::over_stdio(&server.folder, era).await] {
            let questions =
                [about_failures(), about_time_and_cost(), about_conversations(), about_the_store()];
            let mut faults = Vec::new();
            for question in questions.into_iter().flatten() {
                faults.extend(put(&mcp, question).await);
            }
            assert!(faults.is_empty(), "{era:?}:\n{}", faults.join("\n"));
        }
    }
}

#[tokio::test]
async fn a_run_of_log_records_alone_is_found_and_judged() {
    let server = TestServer::start().await;
    let call = |run, messages| {
        let pairs = json!({ "run.id": run, "session.id": run, "gen_ai.input.messages": messages });
        with(log("", pairs), json!({ "eventName": "gen_ai.client.inference.operation.details" }))
    };
    server.send(&logs([call("whole", "hello"), call("cut", r#"[{"role"#)])).await;
    let mcp = Mcp::over_http(&server, Era::Stateless).await;
    for (run, reasons) in
        [("whole", json!([])), ("cut", json!(["dropped_data"])), ("other", json!(["not_found"]))]
    {
        assert_eq!(
            mcp.call("CheckHistoryComplete", json!({ "run_id": run })).await["incomplete_reasons"],
            reasons
        );
    }
}
