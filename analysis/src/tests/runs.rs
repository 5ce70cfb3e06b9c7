//! Runs and conversations total their own spans.

use serde_json::{Value as Json, json};

use super::fixture::{chat, check, with};

fn run(id: u64, parent: u64, attributes: Json) -> Json {
    json!({ "id": id, "parent": parent, "name": "agent.run", "attributes": attributes })
}

#[test]
fn each_run_of_a_trace_totals_its_own_spans() {
    let outer = run(2, 1, json!({ "run.id": "a", "session.id": "s", "user.id": 42 }));
    let inner = with(run(4, 2, json!({ "run.id": "b", "parent_run_id": "a" })), json!({ "error": true }));
    let share =
        |spans, input| json!({ "span_count": spans, "totals": { "input_tokens": input }, "user_id": "42" });
    check(
        &[json!({ "id": 1 }), outer, chat(3, 2, 10), inner, chat(5, 4, 200)],
        json!({
            "traces": [{ "run_id": "a", "conversation_id": "s", "user_id": "42", "input_tokens": 210 }],
            "runs": [
                { "run_id": "a", "parent_run_id": null, "status": "succeeded", "share": share(2, 10) },
                { "run_id": "b", "parent_run_id": "a", "status": "failed", "conversation_id": "s", "share": share(2, 200) },
            ],
            "conversations": [{ "conversation_id": "s", "share": share(5, 210) }],
        }),
    );
}

#[test]
fn a_runs_status_is_what_its_span_tells() {
    let own = run(1, 0, json!({ "run.id": "a" }));
    for (change, status) in [
        (json!({ "end": false }), json!("running")),
        (json!({ "attributes": { "run.status": "Interrupted" } }), json!("interrupted")),
        (
            json!({ "error": true, "attributes": { "error.type": "asyncio.CancelledError" } }),
            json!("cancelled"),
        ),
        (json!({ "name": "step", "parent": 9 }), json!("running")),
        (json!({ "name": "agent.attach_document" }), Json::Null),
    ] {
        check(&[with(own.clone(), change)], json!({ "runs": [{ "status": status }] }));
    }
    check(
        &[own, with(chat(2, 1, 1), json!({ "error": true }))],
        json!({ "runs": [{ "status": "succeeded" }] }),
    );
}

#[test]
fn a_conversation_id_holds_for_its_branch_and_else_for_the_trace() {
    let session = |id| json!({ "attributes": { "session.id": id } });
    let of = |id| json!({ "conversation_id": id });
    let records = [
        json!({ "id": 1 }),
        with(chat(2, 1, 1), session("a")),
        with(json!({ "id": 3, "parent": 1 }), session("b")),
        chat(4, 3, 2),
        with(chat(5, 1, 3), session("")),
    ];
    check(&records, json!({ "traces": [of("a")], "llm_calls": [of("a"), of("b"), of("a")] }));
}

#[test]
fn the_resources_ids_hold_where_a_span_has_none() {
    let resource = json!({ "resource": { "run.id": "a", "session.id": "s" } });
    let records =
        [with(run(1, 0, json!({ "run.id": "b" })), resource.clone()), with(chat(2, 1, 1), resource)];
    check(&records, json!({ "llm_calls": [{ "run_id": "b", "conversation_id": "s" }] }));
}

#[test]
fn a_conversation_of_log_records_tells_of_cut_messages() {
    let log = json!({ "log": "gen_ai.client.inference.operation.details", "attributes": {
        "session.id": "s", "gen_ai.input.messages": "[{\"role",
    }});
    check(&[log], json!({ "conversations": [{ "share": { "incomplete_reasons": ["dropped_data"] } }] }));
}

#[test]
fn a_run_that_has_ended_is_not_running_whatever_was_said_at_its_start() {
    let failed = with(run(1, 0, json!({ "run.id": "a", "run.status": "running" })), json!({ "error": true }));
    let step = json!({ "id": 2, "parent": 1, "attributes": { "run.status": "running" } });
    check(&[failed, step], json!({ "runs": [{ "status": "failed" }] }));
}

#[test]
fn the_id_of_the_previous_response_is_no_conversation() {
    let ids = json!({ "attributes": { "gen_ai.conversation.id": "resp_1", "session.id": "s" } });
    check(&[with(chat(1, 0, 1), ids)], json!({ "conversations": [{ "conversation_id": "s" }] }));
}
