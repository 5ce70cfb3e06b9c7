//! A problem in a few words, for the pages that list some.

use maud::{Markup, html};
use spanbook_schema::{
    links,
    query::{Problem, ProblemState},
};

use super::{Tone, badge};
use crate::{format::counted, request::Parameters, scope::ALL};

/// The problem's page, counted within `filters`.
pub(crate) fn link(problem: &Problem, filters: &Parameters) -> String {
    filters
        .with("start_time", filters.get("start_time").unwrap_or(ALL))
        .at(&links::problem(&problem.problem_id))
}

pub(crate) fn state(state: ProblemState) -> Markup {
    match state {
        ProblemState::Open => html! {},
        ProblemState::Regressed => badge(Tone::Bad, state.name()),
        ProblemState::Resolved => badge(Tone::Good, state.name()),
        ProblemState::Ignored => badge(Tone::Plain, state.name()),
    }
}

/// Where it occurred, and whom it hit.
pub(crate) fn reach(problem: &Problem) -> String {
    let mut facts = vec![counted(problem.occurrences, "occurrence")];
    facts.extend((problem.failed_traces > 0).then(|| counted(problem.failed_traces, "failed trace")));
    facts.extend((problem.users > 0).then(|| counted(problem.users, "user")));
    let place = match (&problem.service_name, &problem.versions[..]) {
        (Some(service), [version]) => format!(", in {service} {version}"),
        (Some(service), _) => format!(", in {service}"),
        (None, _) => String::new(),
    };
    facts.join(", ") + &place
}
