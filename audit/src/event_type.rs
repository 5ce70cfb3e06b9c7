//! The types of event, and the role that may write each.

use spanbook_schema::named_enum;

use super::Role;

named_enum! {
    EventType {
        PlanCreated = "plan_created",
        CheckStarted = "check_started",
        CheckFinished = "check_finished",
        VerdictIssued = "verdict_issued",
        DecisionInvalidated = "decision_invalidated",
    }
}

impl EventType {
    pub(super) fn role(self) -> Role {
        match self {
            Self::PlanCreated => Role::Planner,
            Self::CheckStarted | Self::CheckFinished => Role::Executor,
            Self::VerdictIssued => Role::Verifier,
            Self::DecisionInvalidated => Role::Platform,
        }
    }

    pub(super) fn is_check(self) -> bool {
        self.role() == Role::Executor
    }
}
