//! A list of model calls or tool calls, with their totals.

use chrono::Utc;
use futures_util::future::try_join3;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    conditions::row_passes_in_time,
    measures::{self, AGENT_NAME, PERCENTILE_COLUMNS},
    search::sort_key,
};
use crate::{
    query::{
        Measures, Order,
        for_pages::{CallKind, CallPage, CallSubset, ListCalls, PAGE_ROWS},
        sql_dialect::{SqlConnection, SqlDialect, Table, Values},
    },
    time::Timestamp,
};

/// Gemini CLI's spans follow the conventions, so only their service tells them from others.
pub(super) const IS_OF_CODING_AGENT: &str = "conversation_id IS NOT NULL \
    AND (dialect IN ('claude_code', 'codex', 'gemini_cli') OR service_name = 'gemini-cli')";

#[derive(Default, Deserialize)]
struct Totals {
    conversations: i64,
    #[serde(flatten)]
    measures: Measures,
}

pub(super) async fn page<C: SqlConnection>(
    connection: &C,
    request: &ListCalls,
) -> Result<CallPage, C::Error> {
    let now = Utc::now();
    let (measures, columns) = match request.kind {
        CallKind::Model => (
            measures::of_llm_calls::<C::Dialect>(),
            "model AS name, input_tokens, cache_read_tokens, output_tokens, cost_usd",
        ),
        CallKind::Tool => {
            (measures::of_tool_calls::<C::Dialect>(), "tool_name AS name, error, approval, approved_by")
        }
    };
    let order = match (request.order, request.kind) {
        (Order::Duration, _) | (Order::Tokens | Order::Cost, CallKind::Model) => request.order,
        _ => Order::StartTime,
    };
    let totals = |calls: &str| {
        format!(
            "SELECT *, {PERCENTILE_COLUMNS}
            FROM (SELECT {measures}, {}, count(DISTINCT it.conversation_id) AS conversations FROM {calls})",
            measures::percentiles::<C::Dialect>()
        )
    };
    let rows = |calls: &str| {
        format!(
            "SELECT trace_id, {} AS span_id, conversation_id, {AGENT_NAME} AS agent, start_time, duration_ms, is_error,
                {columns}
            FROM {calls} ORDER BY {} DESC, start_time DESC, trace_id, it.span_id LIMIT {PAGE_ROWS} OFFSET {}",
            C::Dialect::SPAN_ID,
            sort_key::<C::Dialect>(order),
            request.offset
        )
    };
    let (mut totals, calls, unread_reports) = try_join3(
        read::<C, Totals>(connection, request, now, totals),
        read(connection, request, now, rows),
        measures::unread_reports(connection, &request.filters, request.filters.window(now)?, now),
    )
    .await?;
    let Totals { conversations, measures } = totals.pop().unwrap_or_default();
    Ok(CallPage { totals: Measures { unread_reports, ..measures }, conversations, calls })
}

/// Reads `select`, which is given what follows `FROM` to read the chosen calls.
async fn read<C: SqlConnection, T: DeserializeOwned>(
    connection: &C,
    ListCalls { kind, filters, subsets, .. }: &ListCalls,
    now: Timestamp,
    select: impl Fn(&str) -> String,
) -> Result<Vec<T>, C::Error> {
    let table = if *kind == CallKind::Model { Table::LlmCalls } else { Table::ToolCalls };
    let mut values = Values::default();
    let mut conditions = row_passes_in_time(&mut values, table, filters, now)?;
    for subset in subsets {
        conditions += &format!(" AND ({})", condition::<C::Dialect>(*subset, *kind));
    }
    let calls = format!("(SELECT * FROM {} WHERE {conditions}) AS it", C::Dialect::table(table));
    connection.read_rows(&select(&calls), values).await
}

fn condition<D: SqlDialect>(subset: CallSubset, kind: CallKind) -> String {
    match (subset, kind) {
        (CallSubset::Failed, _) => "is_error".to_owned(),
        (CallSubset::OfCodingAgents, CallKind::Model) => IS_OF_CODING_AGENT.to_owned(),
        (CallSubset::OfCodingAgents, CallKind::Tool) => {
            let calls = D::table(Table::LlmCalls);
            format!(
                "conversation_id {} (SELECT conversation_id FROM {calls} WHERE {IS_OF_CODING_AGENT})",
                D::IN_SUBQUERY
            )
        }
        (CallSubset::Unnamed, CallKind::Model) => "model IS NULL".to_owned(),
        (CallSubset::Unnamed, CallKind::Tool) => "tool_name IS NULL".to_owned(),
        (CallSubset::WithoutAgent, _) => format!("{AGENT_NAME} IS NULL"),
        (CallSubset::WithoutUser, _) => "user_id IS NULL".to_owned(),
        (CallSubset::WithoutVersion, _) => "version IS NULL".to_owned(),
    }
}
