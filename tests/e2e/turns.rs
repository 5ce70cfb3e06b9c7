//! A conversation or a run is cut into one turn for each question, and gives each message once.

use serde_json::{Value, json};
use spanbook_otlp::{Encoding, Signal};

use crate::support::{
    TestServer,
    clickhouse::ClickHouse,
    corpus::{Capture, sessions},
    mcp::{Era, Mcp, items},
    otlp::{self, SECOND, START, attributes, chat, span, traces, with},
};

const NOT_RECORDED: &str = "The prompt was not recorded.";

/// The HTML of each turn of a page, and of the pages that follow it.
async fn turns_shown(server: &TestServer, path: &str) -> Vec<String> {
    let (mut turns, mut query) = (Vec::new(), String::new());
    loop {
        let html = page(server, &format!("{path}{query}")).await;
        turns.extend(html.split(r#"<section class="card turn""#).skip(1).map(str::to_owned));
        let Some((before, _)) = html.rsplit_once(r#"" rel="next""#) else { return turns };
        query = before[before.rfind('?').unwrap()..].replace("&amp;", "&");
    }
}

async fn page(server: &TestServer, path: &str) -> String {
    let response = server.http.get(format!("{}{path}", server.url)).send().await.unwrap();
    assert_eq!(response.status(), 200, "{path}");
    response.text().await.unwrap()
}

/// The texts of each turn, with a space between them.
async fn texts_shown(server: &TestServer, path: &str) -> Vec<String> {
    let texts = |turn: &String| {
        let paragraphs = turn.split(r#"<p class="verbatim" dir="auto">"#).skip(1);
        paragraphs.map(|rest| rest.split_once("</p>").unwrap().0).collect::<Vec<_>>().join(" ")
    };
    turns_shown(server, path).await.iter().map(texts).collect()
}

async fn conversation(server: &TestServer, id: &str) -> Value {
    let (status, reply) = server.get(&format!("/api/v1/conversations/{id}")).await;
    assert_eq!(status, 200, "{reply}");
    reply
}

fn list(json: &Value) -> &[Value] {
    json.as_array().unwrap_or_else(|| panic!("{json} is not a list"))
}

/// Holds the web UI, the API, MCP and the terminal against the scripted model's ledger.
async fn check(server: &TestServer, Capture { name, expected, .. }: &Capture) {
    let (id, has_content) = (expected["conversation_id"].as_str().unwrap(), expected["has_content"] == true);
    let ledger = list(&expected["turns"]);
    let has_failed = ledger.iter().any(|turn| !turn["error"].is_null());

    let path = format!("/conversations/{id}");
    let shown = turns_shown(server, &path).await;
    let html = page(server, &path).await;
    let heading = html.split_once("<h1>").unwrap().1.split_once("</h1>").unwrap().0;
    assert_eq!(heading.contains(" error"), has_failed, "{name}: {heading}");
    assert_eq!(shown.len(), ledger.len(), "the turns of {name}");
    for (html, turn) in shown.iter().zip(ledger) {
        assert_eq!(html.contains(NOT_RECORDED), !has_content, "{name}: {html}");
        for text in [&turn["prompt"], &turn["answer"]].into_iter().filter_map(Value::as_str) {
            assert_eq!(html.matches(text).count(), usize::from(has_content), "{text:?} in {name}: {html}");
        }
        assert!(turn["error"].as_str().is_none_or(|error| html.contains(error)), "{name}: {html}");
    }

    let reply = conversation(server, id).await;
    assert_eq!(list(&reply["turns"]).len(), ledger.len(), "{name}");
    for (found, turn) in list(&reply["turns"]).iter().zip(ledger) {
        for key in ["input_tokens", "output_tokens", "tool_calls"] {
            assert_eq!(found[key], turn[key], "{key} in {name}: {found}");
        }
        let answered = found["llm_calls"].as_i64().unwrap() - found["failed_calls"].as_i64().unwrap();
        assert_eq!(json!(answered), turn["answered_calls"], "{name}: {found}");
        assert_eq!(found["has_prompt"], has_content, "{name}: {found}");
        match turn["error"].as_str() {
            Some(error) => assert!(found["errors"][0].as_str().unwrap().contains(error), "{name}: {found}"),
            None => assert_eq!(found["errors"], json!([]), "{name}"),
        }
    }
    let (mut said, mut part_types) = (Vec::new(), Vec::new());
    for message in list(&reply["messages"]) {
        for part in list(&message["parts"]) {
            part_types.push(part["type"].as_str().unwrap());
            // Gemini CLI sends its instructions, and a description of the folder, whatever is asked.
            let is_preamble =
                |text: &&str| text.starts_with("You are") || text.starts_with("<session_context>");
            if let Some(text) = part["content"].as_str().filter(|text| !is_preamble(text)) {
                said.push(json!([message["turn"], message["role"], text]));
            }
        }
    }
    let mut wanted = Vec::new();
    for (turn, number) in ledger.iter().zip(1..).filter(|_| has_content) {
        wanted.push(json!([number, "user", turn["prompt"]]));
        wanted.extend(turn["answer"].as_str().map(|answer| json!([number, "assistant", answer])));
    }
    assert_eq!(said, wanted, "the messages of {name}");
    let count = |types: &[&str]| part_types.iter().filter(|found| types.contains(found)).count() as u64;
    let tool_calls: u64 = ledger.iter().map(|turn| turn["tool_calls"].as_u64().unwrap()).sum();
    assert_eq!(count(&["tool_call", "tool_execution"]), tool_calls, "the tool calls of {name}");
    assert_eq!(count(&["tool_call_response", "tool_execution"]), tool_calls, "the tool results of {name}");

    let mcp = Mcp::over_http(server, Era::Stateless).await;
    let pages = mcp.pages("GetConversation", json!({ "conversation_id": id })).await;
    assert_eq!(pages[0]["turn_count"], ledger.len(), "{name}");
    assert_eq!(Vec::from_iter(items(&pages, "turns").cloned()), list(&reply["turns"]), "{name}");
    let turn_of = |message: &Value| message["turn"].as_u64().unwrap();
    assert!(
        items(&pages, "messages").map(turn_of).eq(list(&reply["messages"]).iter().map(turn_of)),
        "{name}"
    );

    let query = format!("SELECT error_count FROM conversations WHERE conversation_id = '{id}'");
    let failed_calls: u64 =
        list(&reply["turns"]).iter().map(|turn| turn["failed_calls"].as_u64().unwrap()).sum();
    assert_eq!(server.folder.sql(&query).await, json!([{ "error_count": failed_calls }]), "{name}");
}

#[derive(Clone, Copy, PartialEq)]
enum Sent {
    Everything,
    Logs,
    /// As a sender writes them that has no tracer.
    LogsWithoutTraceIds,
}

async fn check_sessions(server: &TestServer, sent: Sent, is_chosen: impl Fn(&str) -> bool) {
    let chosen: Vec<Capture> = sessions().into_iter().filter(|session| is_chosen(&session.name)).collect();
    assert!(!chosen.is_empty());
    for session in &chosen {
        for body in
            session.bodies.iter().filter(|body| sent == Sent::Everything || body.signal == Signal::Logs)
        {
            if sent != Sent::LogsWithoutTraceIds {
                body.send_to(server).await;
                continue;
            }
            let mut request: Value = serde_json::from_slice(&body.request().encode(Encoding::Json)).unwrap();
            remove_trace_ids(&mut request);
            server.send(&request).await;
        }
        check(server, session).await;
    }
}

fn remove_trace_ids(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|key, _| key != "traceId" && key != "spanId");
            fields.values_mut().for_each(remove_trace_ids);
        }
        Value::Array(values) => values.iter_mut().for_each(remove_trace_ids),
        _ => {}
    }
}

async fn check_in_every_form(is_chosen: impl Fn(&str) -> bool) {
    for sent in [Sent::LogsWithoutTraceIds, Sent::Logs, Sent::Everything] {
        check_sessions(&TestServer::start().await, sent, &is_chosen).await;
    }
}

fn has_recorded_content(name: &str) -> bool {
    name.ends_with("-content") && !name.ends_with("-no-content")
}

#[tokio::test]
async fn sessions_without_content_have_a_turn_for_each_prompt() {
    check_in_every_form(|name| name.ends_with("-no-content")).await;
}

#[tokio::test]
async fn claude_code_and_codex_sessions_give_each_message_in_its_turn() {
    check_in_every_form(|name| has_recorded_content(name) && !name.starts_with("gemini")).await;
}

#[tokio::test]
async fn gemini_cli_sessions_give_each_message_once() {
    check_in_every_form(|name| has_recorded_content(name) && name.starts_with("gemini")).await;
}

#[tokio::test]
async fn a_question_over_several_traces_is_one_turn() {
    check_sessions(&TestServer::start().await, Sent::Everything, |name| name.contains("headless")).await;
}

#[tokio::test]
async fn sessions_whose_calls_all_fail_show_their_errors() {
    check_in_every_form(|name| name.contains("-failing")).await;
}

#[tokio::test]
async fn a_prompt_that_failed_and_was_typed_again_is_two_turns() {
    check_in_every_form(|name| name.ends_with("-asked-again")).await;
}

#[tokio::test]
#[ignore = "needs ClickHouse"]
async fn scale_out_gives_the_same_turns() {
    let clickhouse = ClickHouse::start(1).await;
    check_sessions(&clickhouse.reading_node().await, Sent::Everything, |_| true).await;
}

/// One of Claude Code's log records, written `second` seconds into the session "s".
fn logged(second: u64, event: &str, pairs: Value) -> Value {
    let pairs = with(json!({ "event.name": event, "session.id": "s" }), pairs);
    json!({ "timeUnixNano": (START + second * SECOND).to_string(), "attributes": attributes(pairs) })
}

#[tokio::test]
async fn a_call_goes_to_the_turn_that_its_prompt_id_names() {
    let server = TestServer::start().await;
    let prompt = |second, id| logged(second, "user_prompt", json!({ "prompt.id": id, "prompt_length": 5 }));
    let call = |second, id, tokens| {
        logged(second, "api_request", json!({ "prompt.id": id, "input_tokens": tokens }))
    };
    // A background task of the first prompt goes on after the second. The third prompt's own record is lost.
    let records =
        [prompt(0, "a"), call(1, "a", 1), prompt(2, "b"), call(3, "b", 2), call(4, "a", 4), call(5, "c", 8)];
    server.send(&otlp::logs(records)).await;
    assert_eq!(turns_shown(&server, "/conversations/s").await.len(), 3);
    let reply = conversation(&server, "s").await;
    assert_eq!(Vec::from_iter(list(&reply["turns"]).iter().map(|turn| &turn["input_tokens"])), [5, 2, 8]);
}

#[tokio::test]
async fn mcp_pages_through_turns_that_have_no_messages() {
    let server = TestServer::start().await;
    server
        .send(&otlp::logs((0..300).map(|n| logged(n * 10, "user_prompt", json!({ "prompt_length": 5 })))))
        .await;
    let mcp = Mcp::over_http(&server, Era::Stateless).await;
    let pages = mcp.pages("GetConversation", json!({ "conversation_id": "s" })).await;
    assert!(pages.len() > 1);
    assert!(items(&pages, "turns").map(|turn| turn["number"].as_u64().unwrap()).eq(1..=300));
}

fn during(span: Value, [start, end]: [u64; 2]) -> Value {
    let nanos = |second: u64| (START + second * SECOND).to_string();
    with(span, json!({ "startTimeUnixNano": nanos(start), "endTimeUnixNano": nanos(end) }))
}

/// A word that starts with Q is a question, with T a tool call, with R its result, and any other an answer.
fn exchange(input: &str, output: &str) -> Value {
    let message = |word: &str| {
        let (role, part) = match word.split_at(1) {
            ("Q", _) => ("user", json!({ "type": "text", "content": word })),
            ("T", id) => {
                ("assistant", json!({ "type": "tool_call", "id": id, "name": "look", "arguments": id }))
            }
            ("R", id) => ("tool", json!({ "type": "tool_call_response", "id": id, "response": "found" })),
            _ => ("assistant", json!({ "type": "text", "content": word })),
        };
        json!({ "role": role, "parts": [part] })
    };
    let messages = |words: &str| words.split_whitespace().map(message).collect::<Value>().to_string();
    json!({ "gen_ai.input.messages": messages(input), "gen_ai.output.messages": messages(output) })
}

/// A model call of one second. It fails if it has no output.
fn call([trace, parent]: [u64; 2], second: u64, input: &str, output: &str) -> Value {
    let call = during(chat(trace, 1000 + second, parent, exchange(input, output)), [second, second + 1]);
    if output.is_empty() {
        with(call, json!({ "status": { "code": 2, "message": "overloaded" } }))
    } else {
        call
    }
}

fn agent([trace, id, parent]: [u64; 3], seconds: [u64; 2], pairs: Value) -> Value {
    let pairs = with(json!({ "gen_ai.operation.name": "invoke_agent" }), pairs);
    during(span(trace, id, parent, "invoke_agent", pairs), seconds)
}

fn tool([trace, id, parent]: [u64; 3], seconds: [u64; 2]) -> Value {
    let pairs = json!({ "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look" });
    during(span(trace, id, parent, "execute_tool look", pairs), seconds)
}

/// Sends the spans as the conversation "s".
async fn serve_conversation(spans: &[Value]) -> TestServer {
    let server = TestServer::start().await;
    let mut request = traces(spans.iter().cloned());
    request["resourceSpans"][0]["resource"]["attributes"] = attributes(json!({ "session.id": "s" }));
    server.send(&request).await;
    server
}

async fn turns_of(spans: &[Value]) -> Vec<String> {
    texts_shown(&serve_conversation(spans).await, "/conversations/s").await
}

#[tokio::test]
async fn a_question_after_a_failure_in_the_same_trace_starts_a_turn() {
    let root = || during(span(1, 1, 0, "session", json!({})), [0, 100]);
    let failed = || call([1, 1], 1, "Q1", "");
    assert_eq!(turns_of(&[root(), failed(), call([1, 1], 3, "Q2", "A2")]).await, ["Q1", "Q2 A2"]);
    assert_eq!(turns_of(&[root(), failed(), call([1, 1], 3, "Q1 Q1", "A1")]).await, ["Q1", "Q1 A1"]);
    assert_eq!(turns_of(&[root(), failed(), call([1, 1], 60, "Q1", "A1")]).await, ["Q1", "Q1 A1"]);
    let (first, second) = (agent([1, 2, 1], [1, 2], json!({})), agent([1, 3, 1], [3, 4], json!({})));
    let spans = [root(), first, call([1, 2], 1, "Q1", ""), second, call([1, 3], 3, "Q1", "A1")];
    assert_eq!(turns_of(&spans).await, ["Q1", "Q1 A1"]);
}

#[tokio::test]
async fn a_question_after_a_failure_in_a_new_trace_starts_a_turn() {
    let spans =
        [call([1, 0], 0, "Q1", "A1"), call([2, 0], 2, "Q1 A1 Q2", ""), call([3, 0], 4, "Q1 A1 Q2", "A2")];
    let server = serve_conversation(&spans).await;
    assert_eq!(texts_shown(&server, "/conversations/s").await, ["Q1 A1", "Q2", "Q2 A2"]);
    assert_eq!(conversation(&server, "s").await["turns"][1]["errors"], json!(["overloaded"]));
}

#[tokio::test]
async fn retries_tool_results_and_sub_agents_start_no_turn() {
    let root = || agent([1, 1, 0], [0, 100], json!({}));
    assert_eq!(turns_of(&[root(), call([1, 1], 1, "Q1", ""), call([1, 1], 3, "Q1", "A1")]).await, ["Q1 A1"]);
    // An instrumentation of the model's client alone gives each call a trace.
    let spans =
        [call([1, 0], 0, "Q1", "T1"), call([2, 0], 2, "Q1 T1 R1", ""), call([3, 0], 40, "Q1 T1 R1", "A1")];
    assert_eq!(turns_of(&spans).await, ["Q1 A1"]);
    let spans = [
        root(),
        call([1, 1], 1, "Q1", "T1"),
        tool([1, 2, 1], [2, 9]),
        call([1, 2], 3, "Q2", ""),
        call([1, 2], 5, "Q3", "A3"),
        call([1, 2], 7, "Q4", "A4"),
        call([1, 1], 10, "Q1 T1 R1", "A1"),
    ];
    assert_eq!(turns_of(&spans).await, ["Q1 Q2 Q3 A3 Q4 A4 A1"]);
}

#[tokio::test]
async fn a_failed_tool_that_no_call_follows_is_shown_in_its_turn() {
    let failed = with(tool([1, 2, 1], [2, 3]), json!({ "status": { "code": 2 } }));
    let spans = [agent([1, 1, 0], [0, 3], json!({})), call([1, 1], 1, "Q1", "T1"), failed];
    let turns = turns_shown(&serve_conversation(&spans).await, "/conversations/s").await;
    assert!(matches!(&turns[..], [only] if only.contains("Ran <b>look</b>")), "{turns:?}");
}

#[tokio::test]
async fn a_run_of_many_traces_reads_from_its_start_and_repeats_nothing() {
    for count in [12, 45] {
        let server = TestServer::start().await;
        let (mut history, mut wanted, mut spans) = (String::new(), Vec::new(), Vec::new());
        for n in 1..=count {
            spans.push(agent([n, 1, 0], [n * 10, n * 10 + 1], json!({ "run.id": "long" })));
            spans.push(call([n, 1], n * 10, &format!("{history} Q{n}"), &format!("A{n}")));
            history += &format!(" Q{n} A{n}");
            wanted.push(format!("Q{n} A{n}"));
        }
        server.send(&traces(spans)).await;
        assert_eq!(texts_shown(&server, "/runs/long").await, wanted);
        let turns = turns_shown(&server, "/runs/long").await;
        assert!(turns.last().unwrap().contains(&format!("Turn {count}<")));
    }
}

#[tokio::test]
async fn a_run_and_its_sub_run_in_one_trace_each_show_their_own_messages() {
    let server = TestServer::start().await;
    let spans = [
        agent([1, 1, 0], [0, 10], with(exchange("Qouter", "Aouter"), json!({ "run.id": "outer" }))),
        call([1, 1], 1, "Qouter", "Aplan"),
        agent([1, 2, 1], [3, 6], with(exchange("Qinner", "Ainner"), json!({ "run.id": "inner" }))),
        call([1, 2], 4, "Qinner", "Adraft"),
    ];
    server.send(&traces(spans)).await;
    assert_eq!(texts_shown(&server, "/runs/outer").await, ["Qouter Aplan Aouter"]);
    assert_eq!(texts_shown(&server, "/runs/inner").await, ["Qinner Adraft Ainner"]);
}

#[tokio::test]
async fn a_run_keeps_the_question_and_the_answer_that_it_shares_with_its_sub_run() {
    let server = TestServer::start().await;
    let spans = [
        agent([1, 1, 0], [0, 10], with(exchange("Q1", "A1"), json!({ "run.id": "outer" }))),
        agent([1, 2, 1], [3, 6], json!({ "run.id": "inner" })),
        call([1, 2], 4, "Q1", "A1"),
    ];
    server.send(&traces(spans)).await;
    assert_eq!(texts_shown(&server, "/runs/outer").await, ["Q1 A1"]);
    assert_eq!(texts_shown(&server, "/runs/inner").await, ["Q1 A1"]);
    assert_eq!(server.value("SELECT count(*) FROM messages WHERE role = 'user'").await, 2);
}
