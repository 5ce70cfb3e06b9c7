//! Histories that must not release, and the ways to mend them.

use super::*;

#[test]
fn a_pass_followed_by_a_failed_rerun_does_not_release() {
    let mut log = releasable();
    log.write(start("2")).unwrap();
    assert_eq!(log.obstacles(), ["verdict_not_last", "unfinished_check", "missing"]);
    log.write(json!([finish("2", "failed"), verdict("judge", "support", "2")])).unwrap();
    assert_eq!(log.obstacles(), ["not_passed"]);

    log.write(json!([finish("3", "passed"), verdict("judge", "support", "3")])).unwrap();
    assert!(log.report().release);
    assert!(log.report().warnings.iter().any(|warning| warning.contains("passed after 1 earlier")));
}

#[test]
fn tests_run_on_another_revision_do_not_release() {
    let elsewhere = |event| with(event, json!({"source_revision": "r1+dirty"}));
    for run in
        [[start("1"), elsewhere(finish("1", "passed"))], [elsewhere(start("1")), finish("1", "passed")]]
    {
        let log = Log::of([plan()].into_iter().chain(run).chain([support()]));
        assert_eq!(log.obstacles(), ["stale"]);
    }
    for revision in ["r2", "R1", "r", ""] {
        assert!(!releasable().ask(&Question::new("d").at(revision)).unwrap().release, "{revision}");
    }
    assert!(!releasable().ask(&Question::new("d")).unwrap().release);
}

#[test]
fn a_planner_approving_itself_does_not_release() {
    for name in ["agent", "Agent "] {
        let log = Log::of([plan(), finish("1", "passed"), verdict(name, "support", "")]);
        assert_eq!(log.obstacles(), ["self_approved"]);
    }
    let (mut log, token) = (Log::default(), Writer::token("everything", Role::ALL));
    log.write_as(&token, plan()).unwrap();
    log.write(finish("1", "passed")).unwrap();
    log.write_as(&token, support()).unwrap();
    assert_eq!(log.obstacles(), ["self_approved"]);
}

#[test]
fn a_rules_verdict_after_a_reviewers_escalation_does_not_release() {
    let mut log = Log::of([plan(), finish("1", "passed"), verdict("reviewer", "escalate", "1")]);
    log.record_rules_verdict();
    assert_eq!((log.report().verdict, log.obstacles()), (Some(Verdict::Support), vec!["escalated"]));

    let overriding = |actor| {
        with(verdict(actor, "support", actor), json!({"detail": {"overrides": ["d:verdict_issued:1"]}}))
    };
    log.write(overriding("agent")).unwrap();
    log.record_rules_verdict();
    assert_eq!(log.obstacles(), ["escalated"]);

    for lifting in [overriding("lead"), verdict("reviewer", "support", "2")] {
        let mut log = log.clone();
        log.write(lifting).unwrap();
        assert!(log.report().release);
    }
}

#[test]
fn another_token_cannot_withdraw_an_escalation_by_claiming_its_name() {
    let mut log = Log::of([plan(), finish("1", "passed")]);
    log.write_as(&Writer::token("review", Role::ALL), verdict("reviewer", "escalate", "1")).unwrap();
    log.write_as(&Writer::token("ci", Role::ALL), verdict("reviewer", "support", "2")).unwrap();
    assert_eq!(log.obstacles(), ["escalated"]);
}

#[test]
fn recording_the_rules_verdict_does_not_wash_a_refused_failure_away() {
    let mut log = releasable();
    log.write(finish("1", "failed")).unwrap_err();
    assert_eq!(log.report().rules.conflicts, ["d:check_finished:1"]);
    let mut reviewed = log.clone();
    reviewed.write(verdict("judge", "support", "2")).unwrap();
    assert!(reviewed.report().release);

    log.record_rules_verdict();
    log.record_rules_verdict();
    assert_eq!(log.obstacles(), ["conflicts", "escalated", "escalated"]);
    log.write(finish("2", "passed")).unwrap();
    log.record_rules_verdict();
    assert!(log.report().release);
}

#[test]
fn of_overlapping_runs_neither_hides_the_others_failure() {
    for (first, second) in [("passed", "failed"), ("failed", "passed")] {
        let log =
            Log::of([plan(), start("1"), start("2"), finish("2", second), finish("1", first), support()]);
        assert_eq!(log.obstacles(), ["not_passed"]);
    }
    let after_a_crash = Log::of([plan(), start("1"), start("2"), finish("2", "passed"), support()]);
    assert!(after_a_crash.report().release);
}

#[test]
fn the_senders_numbers_order_events_only_if_all_have_one() {
    let numbered = |event, seq: u64| with(event, json!({"seq": seq}));
    let mut log = Log::of([numbered(support(), 3), numbered(finish("1", "passed"), 2), numbered(plan(), 1)]);
    log.record_rules_verdict();
    assert!(log.report().release);
    log.write(verdict("judge", "support", "2")).unwrap();
    assert_eq!(log.obstacles(), ["plan_not_first"]);
}

#[test]
fn a_check_that_the_planner_sent_before_its_plan_does_not_count() {
    let early = with(finish("1", "passed"), json!({"actor": "agent", "seq": 2}));
    let log = Log::of([early, with(plan(), json!({"seq": 1})), with(support(), json!({"seq": 3}))]);
    assert_eq!(log.obstacles(), ["missing"]);
}

#[test]
fn a_pass_without_evidence_escalates() {
    let mut log = Log::of([plan(), with(finish("1", "passed"), json!({"detail": {"evidence_ref": " "}}))]);
    log.record_rules_verdict();
    assert_eq!(log.obstacles(), ["no_evidence", "escalated"]);
}

#[test]
fn what_the_asker_demands_holds_whatever_the_plan_says() {
    let log = releasable();
    let required = log.ask(&Question { require: vec!["smoke".into()], ..question() }).unwrap();
    assert_eq!((required.release, required.rules.missing), (false, vec!["smoke".to_owned()]));
    let under_policy = Question { policy_version: Some("v2".into()), ..question() };
    assert!(log.ask(&under_policy).unwrap().rules.stale);
    let log = Log::of([with(plan(), json!({"policy_version": "v2"})), finish("1", "passed"), support()]);
    assert!(log.ask(&under_policy).unwrap().release);
}

#[test]
fn a_shared_model_and_an_inherited_revision_are_warned_of() {
    let by_model = |event| with(event, json!({"detail": {"model": "m-1"}}));
    let report = Log::of([by_model(plan()), finish("1", "passed"), by_model(support())]).report();
    let [inherited, shared] = &report.warnings[..] else { panic!("{:?}", report.warnings) };
    assert!(report.release && inherited.contains("inherited") && shared.contains("same model"));
}

#[test]
fn a_failure_from_an_executor_that_counts_from_one_again_is_not_an_earlier_run() {
    let numbered = |event, seq: u64| with(event, json!({"seq": seq}));
    let mut log = Log::of([numbered(plan(), 1), numbered(finish("1", "passed"), 3), numbered(support(), 4)]);
    assert!(log.report().release);
    log.write(json!([numbered(start("2"), 1), numbered(finish("2", "failed"), 2)])).unwrap();
    assert!(log.obstacles().contains(&"not_passed"));
}

#[test]
fn a_refused_failure_counts_also_when_its_batch_has_another_fault() {
    let mut log = Log::of([plan(), finish("1", "passed"), support()]);
    let by_the_planner = with(start("2"), json!({"actor": "agent"}));
    log.write(json!([by_the_planner, finish("1", "failed")])).unwrap_err();
    assert_eq!(log.obstacles(), ["conflicts"]);
}
