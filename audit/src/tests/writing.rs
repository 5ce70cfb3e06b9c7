//! What is let into the log, by any way in.

use spanbook_otlp::{plain, test_records};
use spanbook_schema::ErrorCode;

use super::*;

#[test]
fn a_repeat_is_a_no_op_and_a_change_is_a_conflict() {
    let mut log = Log::of([plan(), finish("", "passed")]);
    assert_eq!(log.report().events[1].event_id, "d:check_finished:unit");
    let spelled_out = json!({"occurred_at": "2026-01-31T09:00:00Z", "detail": {"detail_schema_version": 1}});
    let receipt =
        log.write(json!([with(finish("unit", "passed"), spelled_out), support(), support()])).unwrap();
    assert_eq!((receipt.accepted, receipt.duplicates), (1, 2));

    for changed in [finish("", "failed"), with(plan(), json!({"key_suffix": "second"}))] {
        assert_eq!(log.write(json!([invalidation(), changed])).unwrap_err().code, ErrorCode::Conflict);
    }
    assert_eq!(log.obstacles(), ["conflicts", "conflicts"]);
}

#[test]
fn a_bad_event_refuses_its_batch_and_says_what_is_wrong() {
    let checks = |checks| with(plan(), json!({"decision_id": "e", "detail": {"checks": checks}}));
    let selected = json!({"check_id": "a", "disposition": "selected"});
    let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
    for (bad, said) in [
        (checks(json!([])), "no checks"),
        (checks(json!([selected, selected])), "repeats"),
        (checks(json!([{"check_id": "a", "disposition": "skipped", "reason": " "}])), "without a reason"),
        (checks(json!([{"check_id": "a"}])), "disposition is required"),
        (with(plan(), json!({"source_revision": null})), "no source_revision"),
        (with(finish("1", "passed"), json!({"detail": {"exit_code": 1}})), "exit_code is 1"),
        (with(finish("1", "passed"), json!({"detail": {"exit_code": "1"}})), "whole number"),
        (with(finish("1", "passed"), json!({"actor": "agent"})), "made the plan"),
        (with(finish("1", "passed"), json!({"source_revision": ""})), "source_revision is empty"),
        (with(finish("1", "passed"), json!({"revision": "r2"})), "unknown field `revision`"),
        (with(finish("1", "passed"), json!({"occurred_at": "2h"})), "occurred_at"),
        (
            with(finish("1", "passed"), json!({"detail": {"log": "x".repeat(70_000)}})),
            "references and digests",
        ),
        (with(finish("1", "passed"), json!({"detail": {"tree": deep}})), "nested"),
        (finish("1", "ok"), "passed, failed, timed_out, unavailable"),
        (verdict("judge", "approve", ""), "support, escalate"),
        (json!("text"), "JSON object"),
    ] {
        let mut log = Log::default();
        let error = log.write(json!([plan(), bad])).unwrap_err();
        assert!(error.message.starts_with("event 2 of 2") && error.message.contains(said), "{error}");
        assert!(log.entries.is_empty());
    }
}

#[test]
fn each_kind_of_write_takes_its_role() {
    let outcome = json!({"gate_name": "g", "attempt_id": 1, "blocked": true});
    let release = json!({"revision": "r1", "actor": "cd"});
    let writes =
        [(plan(), 0), (start("1"), 1), (support(), 2), (invalidation(), 3), (outcome, 3), (release, 3)];
    for (item, needed) in writes {
        for role in Role::ALL {
            let outcome = Log::default().write_as(&Writer::token("t", [role]), item.clone());
            let expected = (role != Role::ALL[needed]).then_some(ErrorCode::Forbidden);
            assert_eq!(outcome.err().map(|error| error.code), expected, "{item} as {role:?}");
        }
    }
}

#[test]
fn a_secret_is_gone_before_the_hash_is_taken() {
    let leaky = with(plan(), json!({"detail": {"risk_facts": ["uses postgres://app:hunter2pass@db/app"]}}));
    let mut log = Log::of([leaky.clone()]);
    assert!(!log.entries[0].body.contains("hunter2pass") && log.check(None).intact);
    assert_eq!(log.write(leaky).unwrap().duplicates, 1);
}

#[test]
fn objects_may_be_spread_over_lines_in_any_way() {
    let expected = Submission::parse(None, &json!([plan(), support()]).to_string()).unwrap();
    let wrapped = format!("\u{feff}{:#}\n\n\u{feff}{}\n", plan(), support()).replace('\n', "\r\n");
    assert_eq!(Submission::parse(None, &wrapped), Ok(expected));
    for bad in ["", " \n", &wrapped[..wrapped.len() - 5]] {
        assert_eq!(Submission::parse(None, bad).unwrap_err().code, ErrorCode::BadRequest);
    }
}

#[test]
fn a_release_is_audited_only_if_its_decision_is_releasable_for_it() {
    let mut log = releasable();
    let mut release = |revision: &str, decision_id: Option<&str>| {
        let mut receipt =
            log.write(json!({"revision": revision, "actor": "cd", "decision_id": decision_id})).unwrap();
        (receipt.accepted, receipt.releases.remove(0).audited)
    };
    assert_eq!(release("r1", Some("d")), (1, true));
    assert_eq!(release("r1", Some("d")), (0, true));
    assert_eq!(release("r2", Some("d")), (1, false));
    assert_eq!(release("r1", Some("d")), (1, true));
    assert_eq!(release("r1", Some("unknown")), (1, false));
    assert_eq!(release("r1", None), (1, false));
}

#[test]
fn a_rewritten_log_is_caught_by_a_pinned_head() {
    let mut log = Log::of([plan(), finish("1", "failed")]);
    let head = log.check(None).head.unwrap();
    log.write(support()).unwrap();
    assert_eq!(log.check(Some(&head.to_uppercase())).pinned_seq, Some(2));
    let rewritten = Log::of([plan(), finish("1", "passed"), support()]);
    assert!(rewritten.check(None).intact && !rewritten.check(Some(&head)).intact);

    log.entries.remove(1);
    log.stubs.remove(1);
    assert_eq!(log.check(None).faults[0].kind, FaultKind::Removed);
}

#[test]
fn a_log_record_carries_its_event_in_the_body_or_in_attributes() {
    let read = |attributes: Json, body: Json| {
        let mut record = test_records::log(EVENT_NAME, attributes);
        (record.item.body, record.item.trace_id) = (Some(plain::from_json(body)), vec![7; 16]);
        event_of_log_record(&record).unwrap()
    };
    let expected = serde_json::from_value(with(plan(), json!({"trace_id": "07".repeat(16)}))).unwrap();
    let head = json!({"decision_id": "d", "spanbook.event_type": "plan_created", "actor": "agent",
        "source_revision": "r1", "code.line.number": 7});
    let detail = plan()["detail"].take();
    let plus = |key: &str, value: &Json| {
        let mut attributes = head.clone();
        attributes[key] = value.to_string().into();
        attributes
    };
    for (attributes, body) in [
        (json!({}), plan()),
        (json!({}), plan().to_string().into()),
        (head.clone(), detail.clone()),
        (plus("detail", &detail), json!("a line for people")),
        (plus("detail.checks", &detail["checks"]), Json::Null),
    ] {
        assert_eq!(read(attributes, body).as_ref(), Ok(&expected));
    }
    assert!(read(json!({"actor": "other"}), plan()).unwrap_err().message.contains("twice"));
    assert!(read(head, json!("{\"checks\": [")).unwrap_err().message.contains("not a JSON object"));
    assert!(event_of_log_record(&test_records::log("other", plan())).is_none());
}
