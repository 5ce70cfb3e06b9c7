//! The web UI's own queries, for a restricted token. Both functions name every query, so that a new one must be
//! opened on purpose.

use spanbook_otlp::without_content::is_name;
use spanbook_schema::{
    Error,
    query::{
        Answer, Query, Request,
        filters::GivenFilters,
        for_pages::{CallPage, CostBreakdown, LooseRecords, Occurrences, PageQuery, PageRequest},
    },
};

use super::content::{WithoutContent, hide_sentence};

/// The filters that the query takes, or a refusal if it cannot be limited.
pub(super) fn filters_of(request: &PageRequest) -> Result<Option<&GivenFilters>, Error> {
    Ok(Some(match request {
        PageRequest::AlertHistory(_) => return Err(super::refusal("the list of alerts")),
        PageRequest::ChoicesWithin(_) | PageRequest::ScoresOf(_) | PageRequest::LooseRecordsOf(_) => {
            return Ok(None);
        }
        PageRequest::TraceTotals(it) => &it.0,
        PageRequest::CursorAfter(it) => &it.search.filters,
        PageRequest::ListCalls(it) => &it.filters,
        PageRequest::ListReleases(it) => &it.filters,
        PageRequest::ProblemTrends(it) => &it.filters,
        PageRequest::ListOccurrences(it) => &it.filters,
        PageRequest::FindCostJump(it) => &it.0,
        PageRequest::BreakDownCost(it) => &it.0,
    }))
}

pub(super) async fn without_content(store: &dyn Query, request: PageRequest) -> Result<Answer, Error> {
    match request {
        PageRequest::ListCalls(it) => dropped(store, it).await,
        PageRequest::ScoresOf(it) => dropped(store, it).await,
        PageRequest::ListOccurrences(it) => dropped(store, it).await,
        PageRequest::BreakDownCost(it) => dropped(store, it).await,
        PageRequest::LooseRecordsOf(it) => dropped(store, it).await,
        PageRequest::AlertHistory(_) => Err(super::refusal("the list of alerts")),
        // These have only ids, versions and numbers.
        PageRequest::ChoicesWithin(_)
        | PageRequest::TraceTotals(_)
        | PageRequest::CursorAfter(_)
        | PageRequest::ListReleases(_)
        | PageRequest::ProblemTrends(_)
        | PageRequest::FindCostJump(_) => store.ask(Request::Page(request)).await,
    }
}

async fn dropped<T: PageQuery<Answer: WithoutContent>>(store: &dyn Query, query: T) -> Result<Answer, Error> {
    let mut answer = store.for_page(query).await?;
    answer.drop_content();
    Ok(Answer::for_page::<T>(answer))
}

impl WithoutContent for CallPage {
    fn drop_content(&mut self) {
        for call in &mut self.calls {
            call.error = None;
            call.approved_by.take_if(|name| !is_name(name));
            hide_sentence(call.name.as_mut());
            hide_sentence(call.agent.as_mut());
        }
    }
}

impl WithoutContent for Occurrences {
    fn drop_content(&mut self) {
        self.page.iter_mut().for_each(|occurrence| occurrence.message = None);
    }
}

impl WithoutContent for CostBreakdown {
    fn drop_content(&mut self) {
        for row in self.agents.shown.iter_mut().chain(&mut self.tools.shown) {
            hide_sentence(row.name.as_mut());
        }
    }
}

impl WithoutContent for LooseRecords {
    fn drop_content(&mut self) {
        self.records.shown.iter_mut().for_each(|(_, record)| record.drop_content());
        self.finding.iter_mut().for_each(WithoutContent::drop_content);
    }
}
