//! Example queries.

use super::Dialect;

/// Where ClickHouse needs other words than DuckDB.
const IN_CLICKHOUSE: &[(&str, &str)] = &[
    ("count_if(", "countIf("),
    ("quantile_cont(duration_ms, 0.95)", "quantileExactInclusive(0.95)(duration_ms)"),
    ("(attributes->>'gen_ai.provider.name')", "JSONExtractString(attributes, 'gen_ai.provider.name')"),
    ("count(cost_usd)", "count(llm_calls.cost_usd)"),
    ("left(text", "leftUTF8(text"),
];

pub struct Recipe {
    pub question: &'static str,
    /// In DuckDB's dialect.
    sql: &'static str,
}

impl Recipe {
    pub fn sql(&self, dialect: Dialect) -> String {
        let changes = IN_CLICKHOUSE.iter().filter(|_| dialect == Dialect::ClickHouse);
        changes.fold(self.sql.to_owned(), |sql, (from, to)| sql.replace(from, to))
    }

    pub fn reads(&self, view: &str) -> bool {
        let words: Vec<&str> = self.sql.split_whitespace().collect();
        words.windows(2).any(|pair| matches!(pair[0], "FROM" | "JOIN") && pair[1] == view)
    }
}

pub const COOKBOOK: &[Recipe] = &[
    Recipe {
        question: "Which runs of the last day were slowest, and did they carry attachments?",
        sql: "\
SELECT trace_id, root_name, duration_ms, has_attachment
FROM traces
WHERE start_time > now() - INTERVAL 1 DAY
ORDER BY duration_ms DESC LIMIT 10",
    },
    Recipe {
        question: "What did each model cost, by day?",
        sql: "\
SELECT start_time::DATE AS day, model, count(*) AS calls, sum(cost_usd) AS cost_usd,
       count(*) - count(cost_usd) AS calls_without_cost
FROM llm_calls
GROUP BY ALL ORDER BY day DESC, cost_usd DESC",
    },
    Recipe {
        question: "Which tools fail most, and how slow are they?",
        sql: "\
SELECT tool_name, count(*) AS calls, count_if(is_error) AS failures,
       quantile_cont(duration_ms, 0.95) AS p95_ms
FROM tool_calls
GROUP BY ALL ORDER BY failures DESC",
    },
    Recipe {
        question: "Where does an agent loop?",
        sql: "\
SELECT trace_id, tool_name, arguments, count(*) AS calls
FROM tool_calls
WHERE trace_id IS NOT NULL AND arguments IS NOT NULL
GROUP BY ALL HAVING calls >= 3 ORDER BY calls DESC LIMIT 10",
    },
    Recipe {
        question: "Which answers were cut by a length limit?",
        sql: "\
SELECT trace_id, span_id, model, output_tokens
FROM llm_calls
WHERE lower(finish_reason) IN ('length', 'max_tokens', 'max_output_tokens', 'model_context_window_exceeded')",
    },
    Recipe {
        question: "Which spans have an attribute with some value?",
        sql: "\
SELECT trace_id, span_id, name
FROM spans
WHERE (attributes->>'gen_ai.provider.name') = 'openai'
LIMIT 10",
    },
    Recipe {
        question: "How well does each model's cache work?",
        sql: "\
SELECT model, sum(cache_read_tokens) / sum(input_tokens) AS cached_share
FROM llm_calls
GROUP BY ALL ORDER BY cached_share DESC",
    },
    Recipe {
        question: "Which users cost most?",
        sql: "\
SELECT user_id, count(*) AS traces, sum(cost_usd) AS cost_usd, sum(unpriced_calls) AS unpriced_calls
FROM traces
WHERE user_id IS NOT NULL
GROUP BY ALL ORDER BY cost_usd DESC LIMIT 10",
    },
    Recipe {
        question: "What did users ask in the runs that failed?",
        sql: "\
SELECT DISTINCT trace_id, left(text, 200) AS question
FROM messages JOIN traces USING (trace_id)
WHERE role = 'user' AND error_count > 0
LIMIT 20",
    },
    Recipe {
        question: "Which agents sent only logs?",
        sql: "\
SELECT conversation_id, service_name, last_time, llm_calls, cost_usd
FROM conversations
WHERE span_count = 0
ORDER BY last_time DESC LIMIT 20",
    },
    Recipe {
        question: "What did each run cost, with its sub-agents?",
        sql: "\
SELECT root_run_id, count(*) AS runs, sum(cost_usd) AS cost_usd
FROM runs
GROUP BY ALL ORDER BY cost_usd DESC LIMIT 10",
    },
    Recipe {
        question: "Which traces are incomplete, and why?",
        sql: "\
SELECT trace_id, root_name, reason, explanation
FROM gaps JOIN traces USING (trace_id)
ORDER BY start_time DESC LIMIT 20",
    },
    Recipe {
        question: "What should be fixed first in the instrumentation?",
        sql: "\
SELECT service_name, rule, attribute, count(*) AS records, min(fix) AS fix
FROM findings
WHERE level = 'violation'
GROUP BY ALL ORDER BY records DESC LIMIT 10",
    },
    Recipe {
        question: "Which errors were logged?",
        sql: "\
SELECT time, service_name, trace_id, body
FROM logs
WHERE severity_number >= 17
ORDER BY time DESC LIMIT 20",
    },
];
