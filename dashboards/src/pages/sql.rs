//! The SQL console. The query is in the URL, so a result can be shared as a link.

use std::time::Instant;

use axum::{
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use serde_json::Value as Json;
use spanbook_otlp::TraceId;
use spanbook_schema::{
    Error, ErrorCode,
    display::{excerpt, format_duration},
    query::{
        Sql, SqlResult,
        manual::{COOKBOOK, View},
    },
};

use crate::{
    Sources,
    format::{counted, whole},
    links,
    page::Page,
    parts,
    request::Parameters,
};

const ROWS_SHOWN: usize = 500;
const CELL_CHARS: usize = 2000;

pub(crate) async fn page(ui: Sources, parameters: Parameters, headers: HeaderMap) -> Page {
    let query = parameters.get("query").filter(|query| !query.trim().is_empty());
    let started = Instant::now();
    let answer = match query.filter(|_| !is_from_another_site(&headers)) {
        Some(query) => Some(ui.query.sql(Sql { limit: Some(ROWS_SHOWN), ..Sql::new(query) }).await),
        None => None,
    };
    let took = format_duration(started.elapsed().as_secs_f64() * 1000.0);
    console(&ui, query, answer, &took).await
}

async fn console(
    ui: &Sources,
    query: Option<&str>,
    answer: Option<Result<SqlResult, Error>>,
    took: &str,
) -> Page {
    let dialect = ui.query.status().await.map(|status| status.dialect()).unwrap_or_default();
    let text = query.unwrap_or("SELECT * FROM traces ORDER BY start_time DESC LIMIT 20");
    let content = html! {
        header.heading { h1 { "SQL" } }
        .console {
            div {
                form.card.editor action="/sql" {
                    textarea #query name="query" rows=(text.lines().count().clamp(5, 20) + 1) spellcheck="false"
                        autocapitalize="off" aria-label="One read-only statement" { (text) }
                    .controls {
                        button.primary { "Run" }
                        button #cancel type="button" hidden { "Cancel" }
                        span #progress.muted role="status" {}
                        span.muted.grow { span.wide { kbd { "Ctrl" } " " kbd { "Enter" } " · one read-only " (dialect) " statement · times are UTC" } }
                        button formaction="/sql.csv" { "Download CSV" }
                    }
                }
                #answer { @match &answer {
                    Some(Ok(result)) => (table(result, took)),
                    Some(Err(error)) => .mono { (parts::error(error)) },
                    None => {},
                } }
                details.card.examples open[answer.is_none()] {
                    summary { h2 { "Examples" } }
                    ul.items { @for recipe in COOKBOOK { li { a href=(links::sql(&recipe.sql(dialect))) { (recipe.question) } } } }
                }
            }
            (schema())
        }
    };
    Page::new("SQL", content).with_status_of(answer.as_ref().and_then(|answer| answer.as_ref().err()))
}

/// A download that fails shows the console again, with the query and the error.
pub(crate) async fn csv(ui: Sources, parameters: Parameters, headers: HeaderMap) -> Response {
    let query = parameters.get("query").unwrap_or_default();
    let file = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"spanbook.csv\""),
    ];
    match whole_result(&ui, query, &headers).await {
        // Excel reads a file as UTF-8 only if it starts with a byte order mark.
        Ok(result) => (file, format!("\u{feff}{}", result.to_csv())).into_response(),
        Err(error) => console(&ui, Some(query), Some(Err(error)), "").await.into_response(),
    }
}

/// Refuses a result that was cut short, since a reader would take the file for the whole result.
async fn whole_result(ui: &Sources, query: &str, headers: &HeaderMap) -> Result<SqlResult, Error> {
    if is_from_another_site(headers) {
        return Err(Error::bad_request("another site asked for this download")
            .with_hint("start it from the SQL page"));
    }
    let result = ui.query.sql(Sql { limit: Some(Sql::MAX_LIMIT), ..Sql::new(query) }).await?;
    if result.truncated {
        let message = format!(
            "the result is too large to download: it goes on past {}",
            counted(result.rows.len(), "row")
        );
        let hint = "narrow the query, or run `spanbook sql QUERY --format parquet -o FILE`";
        return Err(Error::new(ErrorCode::TooLarge, message).with_hint(hint));
    }
    Ok(result)
}

/// A link from elsewhere only fills in the query, so that no other site can keep the store busy.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site")
}

fn table(result: &SqlResult, took: &str) -> Markup {
    let is_numeric: Vec<bool> =
        (0..result.columns.len()).map(|index| result.rows.iter().any(|row| row[index].is_number())).collect();
    html! {
        #results.card {
            .scroll tabindex="0" role="region" aria-label="Result" { table.list.result {
                thead { tr { @for (column, is_numeric) in result.columns.iter().zip(&is_numeric) {
                    th.number[*is_numeric] title=(column.type_name) { (column.name) }
                } } }
                tbody { @for row in &result.rows { tr {
                    @for ((column, is_numeric), value) in result.columns.iter().zip(&is_numeric).zip(row) {
                        td.number[*is_numeric] { (cell(&column.name, value)) }
                    }
                } } }
            } }
            p.footnote {
                @if result.truncated { "The first " (whole(result.rows.len())) " rows; the CSV has up to a million." }
                @else { (counted(result.rows.len(), "row")) "." }
                " " (took)
            }
        }
    }
}

fn cell(column: &str, value: &Json) -> Markup {
    let text = match value {
        Json::Null => return html! { span.unknown { "NULL" } },
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    let link = match column {
        "trace_id" => text.parse::<TraceId>().ok().map(links::trace),
        "conversation_id" => Some(links::conversation(&text)),
        "run_id" => Some(links::run(&text)),
        "decision_id" => Some(links::decision(&text)),
        "problem_id" => Some(links::problem(&text)),
        _ => None,
    };
    html! { @if let Some(link) = link { a href=(link) { (text) } } @else { div { (excerpt(&text, CELL_CHARS)) } } }
}

fn schema() -> Markup {
    html! {
        aside.card.schema aria-label="Views" {
            h2 { "Views" }
            @for view in View::all() {
                details {
                    summary { code { (view.name) } }
                    p.muted { "One row: " (view.row) }
                    dl { @for (name, meaning) in view.columns() {
                        dt { button type="button" data-insert=(name) title="Insert it in the query" { (name) } }
                        dd { (parts::prose(meaning)) }
                    } }
                }
            }
        }
    }
}
