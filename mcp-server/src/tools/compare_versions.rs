//! CompareVersions: whether a release is worse than the one before.

use spanbook_schema::{
    Error,
    query::{CompareVersions, GateVerdict, SCORE_PREFIX, VersionComparison},
};

use super::{Sources, Tool};
use crate::{
    answer::Answer,
    budget::{Clipped, Room, size},
};

const MOST_PROBLEMS: usize = 3;

pub(super) struct CompareVersionsTool;

impl Tool for CompareVersionsTool {
    const NAME: &str = "CompareVersions";
    const DESCRIPTION: &str = "Is the release worse? Compares the ended traces of two versions, by default the two \
        newest of a service: failure rate, cost, tokens, cached share, active time and scores. low and high bound the \
        95% interval of candidate minus base; if it holds 0, the difference may be chance. Also gives the problems \
        that only the candidate has, and how the prompt changed. It takes the filters of SearchTraces.";
    type Input = CompareVersions;
    type Output = Clipped<VersionComparison>;

    async fn call(
        Sources { query, .. }: Sources<'_>,
        request: CompareVersions,
    ) -> Result<Answer<Self::Output>, Error> {
        let has_conditions =
            request.options.fail_if.as_ref().is_some_and(|conditions| !conditions.0.is_empty());
        let mut comparison = query.compare(request).await?;
        comparison.new_problems.truncate(MOST_PROBLEMS);
        let (bytes, all_metrics) = (Room::for_summary().left(), comparison.metrics.len());
        let mut clipped = Clipped::within(&comparison, bytes);
        // The rarest scores go first. The metrics before them are always there.
        while size(&clipped) > bytes
            && comparison.metrics.pop_if(|it| it.name.starts_with(SCORE_PREFIX)).is_some()
        {
            clipped = Clipped::within(&comparison, bytes);
        }
        let mut answer = Answer::new(clipped);
        if comparison.metrics.len() < all_metrics {
            answer.note("Some scores were left out. QuerySql finds them in evaluations.");
        }
        if comparison.new_problem_count > MOST_PROBLEMS {
            answer.note("Only the gravest new problems are shown. ListProblems has them all.");
        }
        match comparison.verdict {
            GateVerdict::Undecided => {
                answer.note("There is too little evidence for a verdict; undecided says why.")
            }
            _ if !has_conditions => {
                answer.note("No fail_if was given, so verdict only says that there is enough data. Judge by the metrics.");
            }
            _ => {}
        }
        Ok(answer)
    }
}
