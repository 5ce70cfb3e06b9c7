//! The views of telemetry.

use super::{Column, View};

const TRACE_ID: Column = ("trace_id", "The trace, as 32 hex digits.");
const SPAN_ID: Column = ("span_id", "The span, as 16 hex digits; unique within its trace.");
const SERVICE: Column = ("service_name", "The resource's `service.name`.");
const CONVERSATION_ID: Column = ("conversation_id", "The conversation, session or thread.");
const RUN_ID: Column = ("run_id", "The business run, from the nearest `run.id`.");
const USER_ID: Column = ("user_id", "The end user.");
const START_TIME: Column = ("start_time", "When it started.");
const DURATION: Column = ("duration_ms", "From its start to its end.");

const RECORD: &[Column] = &[
    SERVICE,
    ("scope_name", "The instrumentation library."),
    ("attributes", "Its attributes, whole, as a JSON object."),
    ("resource", "The sender's attributes, as a JSON object."),
    ("received_at", "When it was stored."),
];

const TOKENS: &[Column] = &[
    ("input_tokens", "Tokens sent to the model, cached ones included."),
    ("output_tokens", "Tokens the model wrote, reasoning included."),
    ("cache_read_tokens", "The part of the input that was read from a cache."),
    ("cache_write_tokens", "The part of the input that was written to a cache."),
    ("reasoning_tokens", "The part of the output that was reasoning."),
];

const TOTALS: &[Column] = &[
    START_TIME,
    DURATION,
    USER_ID,
    ("span_count", "Its spans."),
    (
        "error_count",
        "Its spans with status `error`, also those that only pass one on. Runs and conversations add the failed calls that only log records report.",
    ),
    ("llm_calls", "Its rows in `llm_calls`."),
    ("tool_calls", "Its rows in `tool_calls`."),
    ("cost_usd", "The cost of its priced calls; a lower bound if `unpriced_calls` > 0."),
    ("unpriced_calls", "Calls whose cost is unknown."),
    ("history_complete", "Nothing is known to be missing: `incomplete_reasons` is empty."),
    ("incomplete_reasons", "A list of the `reason` codes in `gaps`."),
];

const MANY_TRACES: &[Column] = &[
    CONVERSATION_ID,
    ("service_name", "The service of its earliest part."),
    ("first_time", "The start of its first record."),
    ("last_time", "The end of its last record, apart from evaluations."),
    ("trace_count", "Its traces; 0 for an agent that sends only logs."),
];

const CALL: &[Column] = &[TRACE_ID, SPAN_ID, SERVICE, START_TIME, DURATION, CONVERSATION_ID, RUN_ID];

pub(super) const VIEWS: &[View] = &[
    View {
        name: "traces",
        row: "trace",
        columns: &[
            TOTALS,
            TOKENS,
            &[
                TRACE_ID,
                CONVERSATION_ID,
                RUN_ID,
                ("root_name", "The name of its root span."),
                ("service_name", "The service of its root span, or else of its first."),
                ("has_attachment", "An image, document or other file went with it."),
            ],
        ],
    },
    View {
        name: "llm_calls",
        row: "real request to a model, however many spans and logs report it",
        columns: &[
            CALL,
            TOKENS,
            &[
                ("provider", "Such as `openai` or `anthropic`."),
                ("model", "The response model, else the request model."),
                ("cost_usd", "NULL where the price or the input tokens are unknown."),
                ("is_error", "The request failed."),
                ("finish_reason", "Why the model stopped; `length` or `max_tokens` is a cut answer."),
                ("dialect", "The instrumentation whose attributes were read."),
                ("is_rollup", "An agent's own total, counted as no call beneath it has usage."),
                ("agent_name", "The nearest agent above it."),
            ],
        ],
    },
    View {
        name: "tool_calls",
        row: "execution of a tool",
        columns: &[
            CALL,
            &[
                ("tool_name", "The tool."),
                ("call_id", "The id that the model gave its request."),
                ("arguments", "As text, most often JSON; NULL if not recorded."),
                ("result", "As text; NULL if not recorded."),
                ("is_error", "The tool failed."),
            ],
        ],
    },
    View {
        name: "messages",
        row: "message of a call; a history that is resent appears once for each call",
        columns: &[&[
            TRACE_ID,
            SPAN_ID,
            CONVERSATION_ID,
            ("direction", "`system`, `input` or `output`."),
            ("position", "Its place within the call and direction, from 0."),
            ("role", "`system`, `user`, `assistant` or `tool`, or what else was sent."),
            ("text", "Its text parts, a line apart."),
            ("parts", "All its parts as JSON, tool calls and attachments included."),
            ("has_attachment", "It holds or points to a file."),
            ("time", "When the call started. For an agent's own answer, when the agent ended."),
        ]],
    },
    View {
        name: "runs",
        row: "business run, which may cover many traces",
        columns: &[
            TOTALS,
            TOKENS,
            MANY_TRACES,
            &[
                RUN_ID,
                ("parent_run_id", "The run that started it. Each run totals only its own spans."),
                ("root_run_id", "The top of its chain of parents."),
                (
                    "status",
                    "`running` (also while it waits), `succeeded`, `failed`, `cancelled` or `interrupted`.",
                ),
            ],
        ],
    },
    View {
        name: "conversations",
        row: "conversation, also one that only logs carried",
        columns: &[TOTALS, TOKENS, MANY_TRACES],
    },
    View {
        name: "spans",
        row: "span",
        columns: &[
            RECORD,
            &[
                TRACE_ID,
                SPAN_ID,
                START_TIME,
                DURATION,
                ("parent_span_id", "NULL for a root."),
                ("name", "As it was sent."),
                ("kind", "`internal`, `server`, `client`, `producer`, `consumer` or `unspecified`."),
                ("end_time", "When it ended."),
                ("status", "`unset`, `ok` or `error`."),
                ("status_message", "What went wrong."),
                ("operation", "Its GenAI operation, such as `chat` or `execute_tool`."),
                ("events", "A JSON array of `{name, time, attributes}`."),
                ("links", "A JSON array of `{trace_id, span_id, attributes}`."),
            ],
        ],
    },
    View {
        name: "logs",
        row: "log record",
        columns: &[
            RECORD,
            &[
                TRACE_ID,
                SPAN_ID,
                ("time", "When it happened, or else when it was observed."),
                ("severity", "Such as `INFO` or `ERROR`."),
                ("severity_number", "OTLP's number: from 13 a warning, from 17 an error."),
                ("event_name", "The name of the event that it is."),
                ("body", "As text; a structured body is JSON."),
            ],
        ],
    },
    View {
        name: "metrics",
        row: "data point",
        columns: &[
            RECORD,
            &[
                ("time", "When it was measured."),
                ("start_time", "The start of the period that it covers."),
                ("name", "The metric."),
                ("unit", "Its unit."),
                ("type", "`gauge`, `sum`, `histogram`, `exponential_histogram` or `summary`."),
                ("temporality", "`delta`, or `cumulative`, whose points must not be summed."),
                ("value", "Of a gauge or a sum."),
                ("int_value", "The same, exactly, where it was sent as an integer."),
                ("count", "How many values a histogram or summary covers."),
                ("sum", "Their sum."),
                ("buckets", "The buckets or quantiles, as JSON."),
                ("exemplars", "A JSON array of `{time, value, trace_id, span_id, attributes}`."),
            ],
        ],
    },
    View {
        name: "findings",
        row: "departure from the GenAI conventions",
        columns: &[&[
            TRACE_ID,
            SPAN_ID,
            SERVICE,
            ("rule", "Such as `missing_required`, `wrong_type` or `deprecated`."),
            ("level", "`violation`, `improvement` or `information`."),
            ("attribute", "The key as it was sent, or the missing one."),
            ("message", "What is wrong."),
            ("fix", "What to change."),
        ]],
    },
    View {
        name: "gaps",
        row: "thing that a trace's history lacks",
        columns: &[&[
            TRACE_ID,
            ("span_id", "The span that is missing, or the one where the gap shows."),
            (
                "reason",
                "`no_root`, `multiple_roots`, `missing_parent`, `parent_cycle`, `dropped_data` or `unanswered_tool_call`.",
            ),
            ("explanation", "The same in words."),
        ]],
    },
    View {
        name: "uncounted",
        row: "report that was left out of the totals, since it would count something twice",
        columns: &[&[
            TRACE_ID,
            SPAN_ID,
            ("reason", "Such as `rollup`, `same_call` or `same_tool_call`."),
            ("counted_span_id", "The span that was counted in its place."),
            ("input_tokens", "What it reported."),
            ("output_tokens", "What it reported."),
            ("explanation", "The reason in words."),
        ]],
    },
    View {
        name: "evaluations",
        row: "evaluation result",
        columns: &[&[
            TRACE_ID,
            ("span_id", "The span that was judged, also where only its response id was named."),
            ("name", "What was measured."),
            ("score", "As a number."),
            ("label", "As a word, such as `pass`."),
            ("explanation", "The evaluator's reasons."),
        ]],
    },
    View {
        name: "deliveries",
        row: "upstream",
        columns: &[&[
            ("name", "The upstream."),
            ("pending", "Records that it has yet to take."),
            ("delivered", "Records that it took."),
            ("rejected", "Records that it refused."),
            ("set_aside", "The refused records that can be sent again."),
            ("lost", "Records that the size limit removed before it took them."),
            ("last_success", "When it last took any."),
            ("last_error", "What is wrong with it now."),
            ("is_configured", "False once it was removed from the configuration."),
        ]],
    },
    View {
        name: "access_log",
        row: "SQL query, MCP call or deletion",
        columns: &[&[
            ("time", "When it ended."),
            (
                "who",
                "A token's name; `local` through the data folder; `anonymous` on a server without tokens.",
            ),
            (
                "action",
                "`sql`, `mcp`, `delete`, `denied` for a missing scope, or `gap` where entries were lost.",
            ),
            ("what", "The statement, the tool and its arguments, or what was to be deleted; redacted."),
            ("outcome", "`ok`, `abandoned` by the caller, or the error's code."),
            ("error", "The error's message."),
            ("duration_ms", "How long it took."),
        ]],
    },
];
