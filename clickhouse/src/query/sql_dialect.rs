//! ClickHouse's part in the statements that both stores share. Values reach SQL only as [`sql`]'s literals.

use serde::de::DeserializeOwned;
use spanbook_analysis::PLAUSIBLE_NANOS;
use spanbook_schema::{
    Error,
    query::sql_dialect::{SqlConnection, SqlDialect, SqlValue, Table, Values},
    time::Timestamp,
};

use crate::{Result, connection::Connection, sql};

impl SqlConnection for Connection {
    type Dialect = ClickHouseDialect;
    type Error = Error;

    /// The values are in the statement already, as literals.
    async fn read_rows<T: DeserializeOwned>(
        &self,
        sql: &str,
        _: Values<ClickHouseDialect>,
    ) -> Result<Vec<T>> {
        self.rows(sql).await
    }
}

pub(crate) struct ClickHouseDialect;

impl SqlDialect for ClickHouseDialect {
    /// The earliest start of the traces that are sought, so that no older spans need be read.
    type Scope = Option<Timestamp>;

    /// A trace's rows may lie on other shards than the trace.
    const IN_SUBQUERY: &str = "GLOBAL IN";
    const TRACE_COLUMNS: &str = "* EXCEPT (key, row_version, services)";
    const TRACE_JOIN_COLUMNS: &str = "trace_id";
    const VERSION_COLUMN: &str = "row_version";
    const VERSION_TABLE: &str = "(SELECT version AS row_version FROM units)";
    const SPAN_ID: &str = "span_id";
    const EACH_SERVICE: &str = "arrayJoin(services)";

    fn table(table: Table) -> &'static str {
        match table {
            Table::Traces => "trace_rows",
            Table::ConversationShares => {
                "(SELECT id AS conversation_id, * EXCEPT (id, conversation_id) FROM share_rows WHERE kind = 'conversation')"
            }
            Table::RunShares => "(SELECT id AS run_id, * EXCEPT (id) FROM share_rows WHERE kind = 'run')",
            Table::LlmCalls => "call_rows",
            Table::Evaluations => "evaluations",
            Table::ProblemEvents => "problem_rows",
            Table::Notes => "(SELECT key, value FROM notes FINAL)",
            Table::ToolCalls => "tool_calls",
            Table::Findings => "finding_rows",
            Table::Spans => "raw_spans",
        }
    }

    fn table_within(table: Table, since: &Option<Timestamp>) -> String {
        if table == Table::Spans { spans_since(*since) } else { Self::table(table).to_owned() }
    }

    fn value(_: usize, value: &SqlValue) -> String {
        match value {
            SqlValue::Text(text) => sql::text(text),
            SqlValue::Integer(integer) => integer.to_string(),
            SqlValue::Unsigned(integer) => integer.to_string(),
            SqlValue::Float(float) => sql::float(*float),
            SqlValue::Boolean(boolean) => boolean.to_string(),
        }
    }

    fn time_from_micros(micros: &str) -> String {
        format!("fromUnixTimestamp64Micro(toInt64({micros}), 'UTC')")
    }

    fn micros_of_time(time: &str) -> String {
        format!("toUnixTimestamp64Micro({time})")
    }

    fn to_double(number: &str) -> String {
        format!("toFloat64({number})")
    }

    fn integer_division(dividend: &str, divisor: i64) -> String {
        format!("intDiv({dividend}, {divisor})")
    }

    fn wide_sum(column: &str) -> String {
        format!("sum(toInt128({column}))")
    }

    fn count_where(condition: &str) -> String {
        format!("countIf({condition})")
    }

    /// Of ClickHouse's exact quantiles, the weighted one goes by nearest rank. Its form for several quantiles at
    /// once cannot give `NULL`.
    fn percentiles(column: &str, fractions: &[f64]) -> String {
        let percentiles: Vec<String> = fractions
            .iter()
            .map(|fraction| format!("quantileExactWeighted({fraction})({column}, 1)"))
            .collect();
        format!("[{}]", percentiles.join(", "))
    }

    fn sorted_distinct(column: &str) -> String {
        format!("arraySort(groupUniqArray({column}))")
    }

    fn is_among(_: &mut Values<Self>, column: &str, texts: &[&str]) -> String {
        format!("has({}, {column})", sql::texts(texts))
    }

    fn trace_has_service(service: &str) -> String {
        format!("service_name = {service} OR has(services, {service})")
    }

    fn traces_with_text(text: &str, since: &Option<Timestamp>) -> String {
        let spans = spans_since(*since);
        let [in_message, in_tool_call, in_status, in_event_value] =
            ["words", "tool.words", "status_message", "value"]
                .map(|column| format!("positionCaseInsensitiveUTF8({column}, {text}) > 0"));
        format!(
            r#"SELECT trace_id FROM (
                SELECT arrayJoin(trace_ids) AS trace_id FROM message_rows WHERE {in_message}
                UNION ALL SELECT tool.trace_id FROM units FINAL ARRAY JOIN tool WHERE {in_tool_call}
                UNION ALL SELECT trace_id FROM {spans}
                WHERE {in_status} OR position(events, '"exception.') > 0 AND arrayExists(
                    value -> {in_event_value},
                    arrayFlatten(arrayMap(
                        event -> arrayPushBack(mapValues(event.2), event.1),
                        JSONExtract(events, 'Array(Tuple(name String, attributes Map(String, String)))')))))"#
        )
    }

    fn traces_with_tag(
        values: &mut Values<Self>,
        key: &str,
        value: &str,
        since: &Option<Timestamp>,
    ) -> String {
        let (key, value) = (values.bind_text(key), values.bind_text(value));
        let [on_span, on_resource] = ["attributes", "toString(resource)"].map(|json| {
            format!(
                "multiIf(
                    JSONType({json}, {key}) = 'Array', has(JSONExtract({json}, {key}, 'Array(String)'), {value}),
                    JSONType({json}, {key}) = 'Double', JSONExtractFloat({json}, {key}) = toFloat64OrNull({value}),
                    JSONExtract({json}, {key}, 'Nullable(String)') = {value})"
            )
        });
        format!("SELECT trace_id FROM {} WHERE {on_span} OR {on_resource}", spans_since(*since))
    }
}

/// The spans that a trace can have if it starts at `since` or later. A start that is no plausible time does not count
/// towards the trace's, so those spans are all kept.
fn spans_since(since: Option<Timestamp>) -> String {
    let Some(nanos) = since.and_then(|since| since.timestamp_nanos_opt()) else {
        return "raw_spans".to_owned();
    };
    format!(
        "(SELECT * FROM raw_spans WHERE start_nanos >= {} OR start_nanos < {})",
        nanos.max(0),
        PLAUSIBLE_NANOS.start
    )
}
