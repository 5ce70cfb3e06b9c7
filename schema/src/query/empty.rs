//! Why a search found nothing, learnt by searching again with fewer filters.

use chrono::Utc;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{ConversationRow, Order, Query, Search, SearchPage, Sql, inventory};
use crate::{Error, display::excerpt, rows::TraceRow, time::Timestamp};

const VALUES_SHOWN: usize = 10;
const VALUES_CONSIDERED: usize = 2000;
const CONVERSATIONS_SHOWN: usize = 5;
/// Attributes are looked for in a few small traces, since no index of them exists.
const TRACES_SAMPLED: usize = 5;
const SMALL_TRACE: i64 = 500;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WhyEmpty {
    /// Names filters, and never quotes telemetry.
    pub explanation: String,
    pub emptied_by: Vec<Culprit>,
    /// Conversations of agents that sent only log records, and so have no traces. They pass the filters
    /// on time, service, model, tool, text, user and conversation.
    pub logs_only_conversations: Vec<ConversationRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Culprit {
    pub filter: String,
    pub value: String,
    /// Some trace passes this filter, though none passes it together with the others.
    pub matches_alone: bool,
    /// Some of the values that exist, the nearest to the given one first.
    pub existing: Vec<String>,
}

/// A filter's name and value, as in a URL.
type Filter = (String, String);

/// [`Query::search`], with `why_empty` set if the first page is empty.
pub async fn explained_search(query: &dyn Query, search: Search) -> Result<SearchPage, Error> {
    let mut page = query.search(search.clone()).await?;
    if page.traces.is_empty() && page.why_empty.is_none() && search.position()?.is_none() {
        // The empty list is the answer, and stands even where explaining it runs into a limit.
        page.why_empty = Some(explain(query, &search).await.unwrap_or_else(|_| WhyEmpty {
            explanation: "No trace matches, and finding out why failed. Try with fewer filters.".to_owned(),
            emptied_by: Vec::new(),
            logs_only_conversations: Vec::new(),
        }));
    }
    Ok(page)
}

async fn explain(query: &dyn Query, search: &Search) -> Result<WhyEmpty, Error> {
    let filters = Search { order_by: None, limit: None, cursor: None, ..search.clone() }.to_parameters();
    let (mut explanation, mut emptied_by) = (String::new(), Vec::new());
    if first(query, &[], Order::StartTime, 1).await?.is_empty() {
        explanation += "No trace is stored at all. Check the status to see whether anything arrives.";
    } else {
        let (places, matches_alone) = culprits(query, &filters).await?;
        let names: Vec<&str> = places.iter().map(|place| argument_name(&filters[*place].0)).collect();
        explanation += &match (names.join(" or "), matches_alone) {
            (names, _) if names.is_empty() => "No trace passes all of these filters together.".to_owned(),
            (names, false) => format!("No trace at all passes the filter {names}."),
            (names, true) => format!("Each filter matches alone, but not all together: try without {names}."),
        };
        if names.contains(&"text") {
            explanation += " text is one literal substring of a message, a tool's payload or an error.";
        }
        for place in places {
            emptied_by.push(Culprit {
                filter: argument_name(&filters[place].0).to_owned(),
                value: excerpt(&filters[place].1, 200),
                matches_alone,
                existing: existing(query, &filters[place], &without(&filters, place)).await?,
            });
        }
    }
    let logs_only_conversations = logs_only(query, search).await?;
    if !logs_only_conversations.is_empty() {
        explanation += " Some agents sent only logs, so they have conversations but no traces.";
    }
    Ok(WhyEmpty { explanation, emptied_by, logs_only_conversations })
}

fn argument_name(parameter: &str) -> &str {
    if parameter == "tag" { "tags" } else { parameter }
}

fn without(filters: &[Filter], place: usize) -> Vec<Filter> {
    [&filters[..place], &filters[place + 1..]].concat()
}

async fn first(
    query: &dyn Query,
    filters: &[Filter],
    order: Order,
    limit: usize,
) -> Result<Vec<TraceRow>, Error> {
    let search = Search::from_parameters(filters.iter().cloned())?;
    Ok(query.search(Search { order_by: Some(order), limit: Some(limit), ..search }).await?.traces)
}

/// The filters that match nothing alone. Failing that, those without which something matches.
async fn culprits(query: &dyn Query, filters: &[Filter]) -> Result<(Vec<usize>, bool), Error> {
    const MOST_TRIED: usize = 24;
    if filters.len() == 1 {
        return Ok((vec![0], false));
    }
    let mut places = Vec::new();
    for place in 0..filters.len().min(MOST_TRIED) {
        if first(query, &filters[place..=place], Order::StartTime, 1).await?.is_empty() {
            places.push(place);
        }
    }
    if !places.is_empty() {
        return Ok((places, false));
    }
    for place in 0..filters.len().min(MOST_TRIED) {
        if !first(query, &without(filters, place), Order::StartTime, 1).await?.is_empty() {
            places.push(place);
        }
    }
    Ok((places, true))
}

async fn existing(
    query: &dyn Query,
    (name, given): &Filter,
    others: &[Filter],
) -> Result<Vec<String>, Error> {
    let column = |view, column| inventory::values(query, view, column, VALUES_CONSIDERED);
    let values = match name.as_str() {
        "service_name" => {
            let services = inventory::services(query, VALUES_CONSIDERED).await?;
            services.into_iter().filter_map(|service| service.service_name).collect()
        }
        "operation_name" => [column("spans", "operation").await?, column("spans", "name").await?].concat(),
        "model" => inventory::models(query, VALUES_CONSIDERED).await?,
        "tool" => inventory::tools(query, VALUES_CONSIDERED).await?,
        "agent" => column("llm_calls", "agent_name").await?,
        "conversation_id" => column("conversations", "conversation_id").await?,
        "run_id" => column("runs", "run_id").await?,
        "user_id" => column("traces", "user_id").await?,
        "tag" => tags(query, given, &nearby(query, others, Order::StartTime).await?).await?,
        "start_time" | "end_time" => return time_range(query, others).await,
        "min_duration_ms" => {
            let longest =
                nearby(query, others, Order::Duration).await?.first().and_then(|trace| trace.duration_ms);
            return Ok(longest.map(|ms| format!("longest: {ms}")).into_iter().collect());
        }
        "status" => vec![if given == "ok" { "error" } else { "ok" }.to_owned()],
        "has_attachment" | "history_complete" => vec![(given != "true").to_string()],
        _ => Vec::new(),
    };
    Ok(nearest(given, values))
}

/// Traces that pass the other filters, or else any.
async fn nearby(query: &dyn Query, others: &[Filter], order: Order) -> Result<Vec<TraceRow>, Error> {
    let traces = first(query, others, order, Search::DEFAULT_LIMIT).await?;
    if traces.is_empty() { first(query, &[], order, Search::DEFAULT_LIMIT).await } else { Ok(traces) }
}

async fn time_range(query: &dyn Query, others: &[Filter]) -> Result<Vec<String>, Error> {
    #[derive(Deserialize)]
    struct Range {
        earliest: Option<Timestamp>,
        latest: Option<Timestamp>,
    }
    let sql = "SELECT min(start_time) AS earliest, max(start_time) AS latest FROM traces";
    let Some(Range { earliest, latest }) = inventory::rows(query, sql.to_owned()).await?.pop() else {
        return Ok(Vec::new());
    };
    let passing = first(query, others, Order::StartTime, 1).await?.first().and_then(|trace| trace.start_time);
    let times = [
        ("earliest", earliest),
        ("latest", latest),
        ("latest that passes the other filters", passing.filter(|time| Some(*time) != latest)),
        ("now", Some(Utc::now())),
    ];
    let spelt =
        |(label, time): (&str, Option<Timestamp>)| Some(format!("{label}: {}", time?.format("%FT%T%.3fZ")));
    Ok(times.into_iter().filter_map(spelt).collect())
}

/// The values that the tag's key has in a sample, or if it has none, the sample's other tags.
async fn tags(query: &dyn Query, given: &str, traces: &[TraceRow]) -> Result<Vec<String>, Error> {
    let mut tags = Vec::new();
    for row in traces.iter().filter(|row| row.span_count <= SMALL_TRACE).take(TRACES_SAMPLED) {
        let spans = query.trace(row.trace_id.into()).await?.spans;
        for (key, value) in spans.iter().flat_map(|span| span.attributes.iter().chain(&span.resource)) {
            for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                match value {
                    Json::String(text) if text.len() <= 200 => tags.push(format!("{key}={text}")),
                    Json::Number(_) | Json::Bool(_) => tags.push(format!("{key}={value}")),
                    _ => {}
                }
            }
        }
    }
    let key = given.split_inclusive('=').next().unwrap_or_default();
    if tags.iter().any(|tag| tag.starts_with(key)) {
        tags.retain(|tag| tag.starts_with(key));
    }
    Ok(tags)
}

fn nearest(given: &str, values: Vec<String>) -> Vec<String> {
    let wanted = excerpt(given, 200).to_lowercase();
    let mut seen = foldhash::HashSet::default();
    let values = values.iter().filter(|value| *value != given && seen.insert(*value));
    let mut scored: Vec<(f64, String)> = Vec::new();
    for value in values.map(|value| excerpt(value, 200)) {
        let lower = value.to_lowercase();
        let is_part = lower.contains(&wanted) || wanted.contains(&lower);
        // Values that are not alike keep their order, which is that of their use.
        let likeness = Some(strsim::jaro_winkler(&wanted, &lower)).filter(|likeness| *likeness > 0.7);
        scored.push((f64::from(u8::from(is_part)) + likeness.unwrap_or(0.0), value));
    }
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    scored.into_iter().take(VALUES_SHOWN).map(|(_, value)| value).collect()
}

async fn logs_only(query: &dyn Query, search: &Search) -> Result<Vec<ConversationRow>, Error> {
    const HAS_TEXT: &str = "conversation_id IN (
        SELECT conversation_id FROM messages WHERE span_id IS NULL AND position(lower(?) IN lower(text)) > 0
        UNION ALL SELECT conversation_id FROM tool_calls
        WHERE span_id IS NULL AND position(lower(?) IN lower(concat(arguments, ' ', result))) > 0)";
    let filters = [
        ("service_name = ?", &search.service_name),
        ("conversation_id = ?", &search.conversation_id),
        ("user_id = ?", &search.user_id),
        (
            "conversation_id IN (SELECT conversation_id FROM llm_calls WHERE position(? IN model) = 1)",
            &search.model,
        ),
        ("conversation_id IN (SELECT conversation_id FROM tool_calls WHERE tool_name = ?)", &search.tool),
        (HAS_TEXT, &search.text),
    ];
    // Searching the text is slow, and most stores have no such conversation at all.
    let any = || Sql::built_in("SELECT 1 FROM conversations WHERE span_count = 0 LIMIT 1".to_owned());
    if search.text.is_some() && query.sql(any()).await?.rows.is_empty() {
        return Ok(Vec::new());
    }
    let mut conditions = String::new();
    for (condition, value) in filters {
        // Dialects disagree on what a backslash in a string means, so such a value narrows nothing.
        if let Some(value) = value.as_ref().filter(|value| !value.contains(['\\', '\0'])) {
            conditions +=
                &format!(" AND {}", condition.replace('?', &format!("'{}'", value.replace('\'', "''"))));
        }
    }
    let sql = format!(
        "SELECT * FROM conversations WHERE span_count = 0{conditions} ORDER BY last_time DESC LIMIT {VALUES_CONSIDERED}"
    );
    let (start, end) = search.window(Utc::now())?;
    let is_in_window =
        |row: &ConversationRow| row.last_time >= start && end.is_none_or(|end| row.first_time <= Some(end));
    Ok(inventory::rows(query, sql)
        .await?
        .into_iter()
        .filter(is_in_window)
        .take(CONVERSATIONS_SHOWN)
        .collect())
}
