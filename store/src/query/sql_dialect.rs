//! DuckDB's part in the statements that both stores share. Values reach SQL only as parameters.

use std::sync::LazyLock;

use duckdb::{Connection, params_from_iter, types::Value};
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use spanbook_otlp::{json_text, plain};
use spanbook_schema::{
    query::sql_dialect::{SqlConnection, SqlDialect, SqlValue, Table, Values},
    rows::OUTCOME_OF_TRACE,
};

use super::scope::Scope;
use crate::{raw::pieces, sandbox::Failure, select, views};

/// Runs shared statements on the calling thread. They are `async` only for the sake of ClickHouse.
pub(super) fn run<T>(statements: impl Future<Output = T>) -> T {
    statements.now_or_never().expect("DuckDb::read_rows blocks, so there is nothing to wait for")
}

pub(super) struct DuckDb<'a>(pub(super) &'a Connection);

impl SqlConnection for DuckDb<'_> {
    type Dialect = DuckDbDialect;
    type Error = Failure;

    async fn read_rows<T: DeserializeOwned>(
        &self,
        sql: &str,
        values: Values<DuckDbDialect>,
    ) -> Result<Vec<T>, Failure> {
        let parameters = values.into_vec().into_iter().map(|value| match value {
            SqlValue::Text(text) => Value::Text(text),
            SqlValue::Integer(integer) => Value::BigInt(integer),
            SqlValue::Unsigned(integer) => Value::UBigInt(integer),
            SqlValue::Float(float) => Value::Double(float),
            SqlValue::Boolean(boolean) => Value::Boolean(boolean),
        });
        Ok(select::rows(self.0, sql, params_from_iter(parameters))?)
    }
}

pub(crate) struct DuckDbDialect;

impl SqlDialect for DuckDbDialect {
    type Scope = Scope;

    const IN_SUBQUERY: &str = "IN";
    const TRACE_COLUMNS: &str = "* EXCLUDE (group_no, other_services, input_id, output_id), \
        spanbook_payload(input_id) AS input, spanbook_payload(output_id) AS output";
    const TRACE_JOIN_COLUMNS: &str = "trace_id";
    const VERSION_COLUMN: &str = "group_no";
    const VERSION_TABLE: &str = "store.traces";
    const SPAN_ID: &str = "spanbook_hex(span_id)";
    const EACH_SERVICE: &str = "unnest(other_services)";

    fn table(table: Table) -> &'static str {
        static TRACES: LazyLock<String> = LazyLock::new(|| {
            format!("(SELECT *, {} AS outcome FROM store.traces)", views::with_stall_time(OUTCOME_OF_TRACE))
        });
        match table {
            Table::Traces => &TRACES,
            Table::Evaluations => "store.evaluations",
            Table::ProblemEvents => "store.problem_events",
            Table::Notes => "store.state",
            Table::ConversationShares => "store.conversation_shares",
            Table::RunShares => "store.run_shares",
            Table::LlmCalls => "store.llm_calls",
            Table::ToolCalls => "store.tool_calls",
            Table::Findings => "store.findings",
            Table::Spans => "store.raw_spans",
        }
    }

    fn table_within(table: Table, scope: &Scope) -> String {
        match table {
            Table::Spans => scope.spans(),
            Table::Traces | Table::LlmCalls | Table::ToolCalls => scope.derived(Self::table(table)),
            _ => Self::table(table).to_owned(),
        }
    }

    fn value(position: usize, _: &SqlValue) -> String {
        format!("${position}")
    }

    fn time_from_micros(micros: &str) -> String {
        format!("make_timestamptz({micros}::BIGINT)")
    }

    fn micros_of_time(time: &str) -> String {
        format!("epoch_us({time})")
    }

    fn to_double(number: &str) -> String {
        format!("CAST({number} AS DOUBLE)")
    }

    fn integer_division(dividend: &str, divisor: i64) -> String {
        format!("({dividend}) // {divisor}::BIGINT")
    }

    fn wide_sum(column: &str) -> String {
        format!("sum({column})")
    }

    fn count_where(condition: &str) -> String {
        format!("count(*) FILTER ({condition})")
    }

    fn percentiles(column: &str, fractions: &[f64]) -> String {
        format!("quantile_disc({column}, {fractions:?})")
    }

    fn sorted_distinct(column: &str) -> String {
        format!("coalesce(list_sort(list(DISTINCT {column}) FILTER ({column} IS NOT NULL)), [])")
    }

    /// The list is one parameter, so that the prepared statement serves lists of any length.
    fn is_among(values: &mut Values<Self>, column: &str, texts: &[&str]) -> String {
        let list = values.bind_text(&serde_json::json!(texts).to_string());
        format!("{column} {}", select::IN_LIST.replace("$1", &list))
    }

    fn trace_has_service(service: &str) -> String {
        format!("service_name = {service} OR list_contains(other_services, {service})")
    }

    fn traces_with_text(text: &str, scope: &Scope) -> String {
        let (contents, pieces, spans) = (scope.contents(), scope.pieces(), scope.spans());
        let (message_lists, tool_calls) =
            (scope.derived("store.message_lists"), scope.derived("store.tool_calls"));
        format!(
            "WITH found AS MATERIALIZED (
                SELECT id FROM {contents} WHERE text IS NOT NULL AND spanbook_matches(text, is_message, {text})
                UNION ALL SELECT id FROM {contents} WHERE piece_id IN (
                    SELECT id FROM {pieces} WHERE spanbook_matches(text, starts_with(text, '[{{'), {text})))
            SELECT trace_id FROM (SELECT trace_id, unnest(content_ids) AS id FROM {message_lists})
                SEMI JOIN found USING (id)
            UNION ALL SELECT trace_id FROM {tool_calls} SEMI JOIN found ON id = arguments_id
            UNION ALL SELECT trace_id FROM {tool_calls} SEMI JOIN found ON id = result_id
            UNION ALL SELECT trace_id FROM {spans}
                WHERE status_message IS NOT NULL AND spanbook_matches(status_message, false, {text})
            UNION ALL SELECT trace_id FROM {spans}
                WHERE contains(events, '\"exception.') AND spanbook_matches(
                    json_array(json_extract(spanbook_restore(events), '$[*].name'),
                        json_extract(spanbook_restore(events), '$[*].attributes'))::VARCHAR, true, {text})"
        )
    }

    fn traces_with_tag(values: &mut Values<Self>, key: &str, value: &str, scope: &Scope) -> String {
        // Senders write 1 and 1.0 for the same number. For any other value this stays empty, as no stored JSON is.
        let mut as_double = String::new();
        if let Some(number) = value.parse().ok().filter(|number: &f64| number.abs() < 2_f64.powi(53)) {
            plain::write_double(number, &mut as_double);
        }
        // A plain search of the stored text spares looking into most rows. But a long value is not in its row.
        let mut substring = String::new();
        let mut span_value = "split_part(attribute_values, chr(10), line)".to_owned();
        if pieces::is_always_in_row(value) {
            json_text::write_escaped(value, &mut substring);
        } else {
            span_value = format!("spanbook_restore({span_value})::VARCHAR");
        }
        let mut key_as_json = String::new();
        json_text::write_text(key, &mut key_as_json);

        let key_as_json = values.bind_text(&key_as_json);
        let key_as_pointer = values.bind_text(&format!("/{}", key.replace('~', "~0").replace('/', "~1")));
        let other_substring = values.bind_text(if as_double.is_empty() { &substring } else { &as_double });
        let substring = values.bind_text(&substring);
        let (value, as_double) = (values.bind_text(value), values.bind_text(&as_double));
        let [span_has_value, resource_has_value] = [span_value.as_str(), "found"].map(|json| {
            format!(
                "CASE WHEN starts_with({json}, '[') THEN list_contains({json}::JSON::VARCHAR[], {value})
                 ELSE ({json} ->> '$') = {value} OR {json} = {as_double} END"
            )
        });
        let spans = scope.spans();
        format!(
            "SELECT trace_id FROM {spans}
            JOIN (SELECT id AS shape_id, list_position(string_split(text, chr(10)), {key_as_json}) AS line FROM store.shapes)
                USING (shape_id)
            WHERE line IS NOT NULL
                AND (contains(attribute_values, {substring}) OR contains(attribute_values, {other_substring}))
                AND {span_has_value}
            UNION ALL
            SELECT trace_id FROM {spans} WHERE origin_id IN (
                SELECT id FROM (SELECT id, (text -> {key_as_pointer})::VARCHAR AS found FROM store.origins)
                WHERE {resource_has_value})"
        )
    }
}
