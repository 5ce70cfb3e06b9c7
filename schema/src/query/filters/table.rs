//! Every search filter. To add one, add an entry here.

use super::declaration::{Condition, Filter, Flag, FormField, Suggestions, ValueKind};
use crate::query::sql_dialect::Table;

macro_rules! undated_model {
    () => {
        "regexp_replace(model, '[-@]([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{8}|latest)$', '')"
    };
}

/// A call's model as the filter `model` names it.
pub(in crate::query) const UNDATED_MODEL: &str = undated_model!();

/// The help and the API's description list the filters in this order.
pub static FILTERS: &[Filter] = &[
    Filter {
        name: "start_time",
        description: Some(r#"Traces that started at or after this: RFC 3339, epoch ms, or an age such as "24h"."#),
        kind: ValueKind::Time,
        condition: Condition::Trace("start_time >= ?"),
        // `logs_only_conversations` in `empty.rs` applies the start and the end time itself.
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::TimeRange,
        flag: Flag {
            alias: Some("since"),
            value_name: "TIME",
            help: Some("Traces that started at or after this: RFC 3339, a date, epoch ms, or an age such as 24h"),
        },
        form_field: FormField { label: "From", placeholder: "24h, or 2026-03-01 09:00" },
    },
    Filter {
        name: "end_time",
        description: Some("Traces that started at or before this; same forms as start_time."),
        kind: ValueKind::Time,
        condition: Condition::Trace("start_time <= ?"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::TimeRange,
        flag: Flag { alias: Some("until"), value_name: "TIME", help: Some("Traces that started at or before this") },
        form_field: FormField { label: "To", placeholder: "now" },
    },
    Filter {
        name: "service_name",
        description: Some("The service of any span."),
        kind: ValueKind::Text,
        condition: Condition::HasService,
        logs_only_condition: Some("service_name = ?"),
        row_condition: Some("service_name = ?"),
        suggestions: Suggestions::Services,
        flag: Flag { alias: Some("service"), value_name: "NAME", help: None },
        form_field: FormField { label: "Service", placeholder: "" },
    },
    Filter {
        name: "operation_name",
        description: Some("The name or gen_ai.operation.name of any span."),
        kind: ValueKind::Text,
        condition: Condition::AnyRow(Table::Spans, "name = ? OR operation = ?"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::Columns(&[("spans", "operation"), ("spans", "name")]),
        flag: Flag { alias: Some("operation"), value_name: "NAME", help: Some("The name or operation of any span") },
        form_field: FormField { label: "Span name or operation", placeholder: "" },
    },
    Filter {
        name: "min_duration_ms",
        description: Some("The whole trace took at least this long."),
        kind: ValueKind::Number,
        condition: Condition::Trace("duration_ms >= ?"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::LongestDuration,
        flag: Flag { alias: None, value_name: "MS", help: None },
        form_field: FormField { label: "Least duration in ms", placeholder: "" },
    },
    Filter {
        name: "tags",
        description: Some(
            "Attributes that any span or its resource has, as key: value. With a list of values, each must be found.",
        ),
        kind: ValueKind::Tag,
        condition: Condition::HasTag,
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::Tags,
        flag: Flag {
            alias: None,
            value_name: "KEY=VALUE",
            help: Some("An attribute of any span or its resource; can be repeated"),
        },
        form_field: FormField { label: "Attribute", placeholder: "key=value" },
    },
    Filter {
        name: "status",
        description: Some(r#""error": some span failed. "ok": none did."#),
        kind: ValueKind::Choice {
            type_name: "TraceStatus",
            options: &[("ok", "Without errors"), ("error", "With errors")],
        },
        condition: Condition::Trace("(error_count > 0) = (? = 'error')"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::OtherOptions,
        flag: Flag { alias: None, value_name: "STATUS", help: Some("Whether some span failed") },
        form_field: FormField { label: "Status", placeholder: "Any status" },
    },
    Filter {
        name: "text",
        description: Some("A substring, in any letter case, of a message, a tool's arguments or result, or an error."),
        kind: ValueKind::Text,
        condition: Condition::HasText,
        logs_only_condition: Some(
            "conversation_id IN (
                SELECT conversation_id FROM messages WHERE span_id IS NULL AND position(lower(?) IN lower(text)) > 0
                UNION ALL SELECT conversation_id FROM tool_calls
                WHERE span_id IS NULL AND position(lower(?) IN lower(concat(arguments, ' ', result))) > 0)",
        ),
        row_condition: None,
        suggestions: Suggestions::None,
        flag: Flag {
            alias: None,
            value_name: "TEXT",
            help: Some("A substring, in any letter case, of a message, a tool's payload or an error"),
        },
        form_field: FormField { label: "Text", placeholder: "Text in a message, a tool's payload or an error" },
    },
    Filter {
        name: "model",
        description: Some("A model that was called, with or without the date in its name."),
        kind: ValueKind::Text,
        // Providers answer with a dated name. So `gpt-4o` finds `gpt-4o-2024-08-06`, but not `gpt-4o-mini`.
        condition: Condition::AnyRow(Table::LlmCalls, concat!("model = ? OR ", undated_model!(), " = ?")),
        // This is looser than the condition above: it matches any prefix, so `gpt-4o` finds `gpt-4o-mini`.
        logs_only_condition: Some(
            "conversation_id IN (SELECT conversation_id FROM llm_calls WHERE position(? IN model) = 1)",
        ),
        row_condition: None,
        suggestions: Suggestions::Columns(&[("llm_calls", "model")]),
        flag: Flag { alias: None, value_name: "NAME", help: Some("A model that was called") },
        form_field: FormField { label: "Model", placeholder: "" },
    },
    Filter {
        name: "agent",
        description: Some("An agent that called a model, by its name, or by its service if it has none."),
        kind: ValueKind::Text,
        condition: Condition::AnyRow(Table::LlmCalls, "coalesce(agent_name, service_name) = ?"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::Columns(&[("llm_calls", "agent_name")]),
        flag: Flag {
            alias: None,
            value_name: "NAME",
            help: Some("An agent that called a model, or its service if it has no name"),
        },
        form_field: FormField { label: "Agent", placeholder: "" },
    },
    Filter {
        name: "tool",
        description: Some("A tool that was called."),
        kind: ValueKind::Text,
        condition: Condition::AnyRow(Table::ToolCalls, "tool_name = ?"),
        logs_only_condition: Some("conversation_id IN (SELECT conversation_id FROM tool_calls WHERE tool_name = ?)"),
        row_condition: None,
        suggestions: Suggestions::Columns(&[("tool_calls", "tool_name")]),
        flag: Flag { alias: None, value_name: "NAME", help: None },
        form_field: FormField { label: "Tool", placeholder: "" },
    },
    Filter {
        name: "conversation_id",
        description: None,
        kind: ValueKind::Text,
        condition: Condition::AnyRow(Table::ConversationShares, "conversation_id = ?"),
        logs_only_condition: Some("conversation_id = ?"),
        row_condition: Some("conversation_id = ?"),
        suggestions: Suggestions::Columns(&[("conversations", "conversation_id")]),
        flag: Flag { alias: Some("conversation"), value_name: "ID", help: None },
        form_field: FormField { label: "Conversation", placeholder: "" },
    },
    Filter {
        name: "run_id",
        description: None,
        kind: ValueKind::Text,
        condition: Condition::AnyRow(Table::RunShares, "run_id = ?"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::Columns(&[("runs", "run_id")]),
        flag: Flag { alias: Some("run"), value_name: "ID", help: None },
        form_field: FormField { label: "Run", placeholder: "" },
    },
    Filter {
        name: "user_id",
        description: None,
        kind: ValueKind::Text,
        condition: Condition::Trace("user_id = ?"),
        logs_only_condition: Some("user_id = ?"),
        row_condition: Some("user_id = ?"),
        suggestions: Suggestions::Columns(&[("traces", "user_id")]),
        flag: Flag { alias: Some("user"), value_name: "ID", help: None },
        form_field: FormField { label: "User", placeholder: "" },
    },
    Filter {
        name: "has_attachment",
        description: Some("An image, document or other file went with it."),
        kind: ValueKind::Boolean { true_label: "With", false_label: "Without" },
        condition: Condition::Trace("has_attachment = ?"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::OtherOptions,
        flag: Flag {
            alias: None,
            value_name: "HAS_ATTACHMENT",
            help: Some("Whether an image, document or other file went with it"),
        },
        form_field: FormField { label: "Attachments", placeholder: "Any" },
    },
    Filter {
        name: "history_complete",
        description: None,
        kind: ValueKind::Boolean { true_label: "Complete", false_label: "Incomplete" },
        condition: Condition::Trace("history_complete = ?"),
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::OtherOptions,
        flag: Flag { alias: None, value_name: "HISTORY_COMPLETE", help: Some("Whether nothing is missing from it") },
        form_field: FormField { label: "History", placeholder: "Any" },
    },
    Filter {
        name: "outcome",
        description: Some("How the run went. In a recovered one something failed, but not the root."),
        kind: ValueKind::Choice {
            type_name: "TraceOutcome",
            options: &[
                ("ok", "OK"),
                ("recovered", "Recovered"),
                ("failed", "Failed"),
                ("waiting", "Waiting"),
                ("running", "Running"),
                ("stalled", "Stalled"),
            ],
        },
        condition: Condition::Trace("outcome = ?"),
        logs_only_condition: Some("outcome = ?"),
        row_condition: None,
        suggestions: Suggestions::OtherOptions,
        flag: Flag { alias: None, value_name: "OUTCOME", help: None },
        form_field: FormField { label: "Outcome", placeholder: "Any outcome" },
    },
    Filter {
        name: "version",
        description: Some("The agent's or the service's version."),
        kind: ValueKind::Text,
        condition: Condition::Trace("version = ?"),
        logs_only_condition: Some("version = ?"),
        row_condition: Some("version = ?"),
        suggestions: Suggestions::Columns(&[("traces", "version")]),
        flag: Flag { alias: None, value_name: "VERSION", help: None },
        form_field: FormField { label: "Version", placeholder: "" },
    },
    Filter {
        name: "environment",
        description: Some("The deployment environment, such as prod."),
        kind: ValueKind::Text,
        condition: Condition::Trace("environment = ?"),
        logs_only_condition: Some("environment = ?"),
        row_condition: Some("environment = ?"),
        suggestions: Suggestions::Columns(&[("traces", "environment")]),
        flag: Flag { alias: Some("env"), value_name: "NAME", help: None },
        form_field: FormField { label: "Environment", placeholder: "" },
    },
    Filter {
        name: "prompt_hash",
        description: Some("The hash of the instructions and tool definitions of its first call."),
        kind: ValueKind::Text,
        condition: Condition::Trace("prompt_hash = ?"),
        logs_only_condition: Some("conversation_id IN (SELECT conversation_id FROM llm_calls WHERE prompt_hash = ?)"),
        row_condition: None,
        suggestions: Suggestions::Columns(&[("traces", "prompt_hash")]),
        flag: Flag { alias: None, value_name: "HASH", help: None },
        form_field: FormField { label: "Prompt hash", placeholder: "" },
    },
    Filter {
        name: "problem_id",
        description: Some("A problem that occurred in it."),
        kind: ValueKind::Text,
        condition: Condition::AnyRow(Table::ProblemEvents, "problem_id = ?"),
        logs_only_condition: Some("conversation_id IN (SELECT conversation_id FROM problem_events WHERE problem_id = ?)"),
        row_condition: None,
        suggestions: Suggestions::Columns(&[("problem_events", "problem_id")]),
        flag: Flag { alias: Some("problem"), value_name: "ID", help: None },
        form_field: FormField { label: "Problem", placeholder: "" },
    },
    Filter {
        name: "min_cost_usd",
        description: Some("The whole trace cost at least this much."),
        kind: ValueKind::Number,
        condition: Condition::Trace("cost_usd >= ?"),
        logs_only_condition: Some("cost_usd >= ?"),
        row_condition: None,
        suggestions: Suggestions::None,
        flag: Flag { alias: None, value_name: "USD", help: None },
        form_field: FormField { label: "Least cost in USD", placeholder: "" },
    },
    Filter {
        name: "score",
        description: Some("A score of the trace or its conversation: helpfulness<0.5, verdict=pass, or only a name."),
        kind: ValueKind::Text,
        condition: Condition::HasScore,
        logs_only_condition: None,
        row_condition: None,
        suggestions: Suggestions::Columns(&[("evaluations", "name")]),
        flag: Flag { alias: None, value_name: "CONDITION", help: None },
        form_field: FormField { label: "Score", placeholder: "helpfulness<0.5" },
    },
];

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_filter_has_a_name_of_its_own() {
        let mut names = HashSet::from(["order_by", "limit", "cursor"]);
        for filter in FILTERS {
            assert!(names.insert(filter.parameter_name()), "{} is taken", filter.name);
        }
    }

    #[test]
    fn every_condition_uses_the_value() {
        for filter in FILTERS {
            if let Condition::Trace(sql) | Condition::AnyRow(_, sql) = filter.condition {
                assert!(sql.contains('?'), "{}", filter.name);
            }
            if let Some(sql) = filter.logs_only_condition {
                assert!(sql.contains('?'), "{}", filter.name);
                assert!(!matches!(filter.kind, ValueKind::Time | ValueKind::Tag), "{}", filter.name);
            }
            assert_eq!(
                filter.kind == ValueKind::Tag,
                filter.condition == Condition::HasTag,
                "{}",
                filter.name
            );
        }
    }
}
