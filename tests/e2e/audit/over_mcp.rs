//! The audit's tools and its prompt.

use rmcp::model::GetPromptRequestParams;
use serde_json::{Value, json};

use super::{append, finish, history, plan, verify};
use crate::support::{
    Folder, TestServer,
    mcp::{Era, Mcp},
    otlp::{self, trace_id, with},
};

#[tokio::test]
async fn verify_decision_gives_the_commands_report_within_the_budget() {
    let folder = Folder::new();
    append(&folder, history("d", "failed")).await;
    let mcp = Mcp::over_stdio(&folder, Era::Handshake).await;
    let question = json!({ "decision_id": "d", "revision": "r1" });
    let mut reply = mcp.call("VerifyDecision", question.clone()).await;
    reply.as_object_mut().unwrap().remove("notice");
    assert_eq!(reply, verify(&folder, "d", "r1").await);
    assert!(mcp.error("VerifyDecision", json!({ "decision_id": "e" })).await.contains("not_found"));

    append(&folder, (0..200).map(|run| with(finish("d", "failed"), json!({ "key_suffix": run }))).collect())
        .await;
    let reply = mcp.call("VerifyDecision", question).await;
    assert_eq!((&reply["release"], &reply["rules"]["not_passed"]), (&json!(false), &json!(["unit"])));
    assert!(reply["notes"][0].as_str().unwrap().contains("all 203 events"), "{reply}");
}

#[tokio::test]
async fn a_run_is_complete_only_if_its_traces_and_its_decisions_are() {
    let server = TestServer::start().await;
    let mcp = Mcp::over_stdio(&server.folder, Era::Handshake).await;
    let reasons = async |arguments: Value| {
        let mut reply = mcp.call("CheckHistoryComplete", arguments).await;
        let is_whole = reply["incomplete_reasons"] == json!([]);
        assert_eq!(
            (&reply["history_complete"], reply["explanations"] == json!([])),
            (&json!(is_whole), is_whole)
        );
        reply["incomplete_reasons"].take()
    };
    for key in ["decision_id", "trace_id", "run_id"] {
        assert_eq!(reasons(json!({ key: trace_id(1) })).await, json!(["not_found"]), "{key}");
    }
    let two_ids = mcp.error("CheckHistoryComplete", json!({ "decision_id": "d", "run_id": "run" })).await;
    assert!(two_ids.contains("bad_request"));

    let (run, in_run) = (json!({ "run_id": "run" }), json!({ "run.id": "run" }));
    append(&server.folder, history("d", "failed")).await;
    server.send(&otlp::traces([otlp::span(7, 1, 0, "agent", in_run.clone())])).await;
    assert_eq!(reasons(run.clone()).await, json!([]));
    server.send(&otlp::traces([otlp::span(7, 2, 9, "orphan", in_run)])).await;
    append(&server.folder, plan("e", "r1")).await;
    assert_eq!(reasons(run).await, json!(["missing_parent", "no_verdict"]));
    assert_eq!(reasons(json!({ "trace_id": trace_id(7) })).await, json!(["missing_parent"]));
    assert_eq!(reasons(json!({ "decision_id": "d" })).await, json!([]));
}

#[tokio::test]
async fn the_answer_to_the_review_prompt_is_one_more_verdict() {
    let folder = Folder::new();
    let mut events = history("d", "passed");
    events[0]["detail"]["risk_facts"] = json!(["the pool is shared"]);
    append(&folder, events).await;
    let mcp = Mcp::over_stdio(&folder, Era::Handshake).await;
    let arguments = serde_json::from_value(json!({ "decision_id": "d" })).unwrap();
    let prompt =
        mcp.peer.get_prompt(GetPromptRequestParams::new("review_decision").with_arguments(arguments)).await;
    let prompt = json!(prompt.unwrap());
    let text = prompt["messages"][0]["content"]["text"].as_str().unwrap();
    assert!(text.contains("the pool is shared") && text.contains("unit.log"), "{text}");

    let answer = text.lines().last().unwrap().replace("<support or escalate>", "escalate");
    append(&folder, serde_json::from_str(&answer).unwrap()).await;
    assert_eq!(verify(&folder, "d", "r1").await["refusals"][0]["code"], "escalated");
}
