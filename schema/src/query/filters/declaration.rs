//! What the declaration of a filter says. No field has a default, so a new filter cannot skip one.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value as Json, json};

use crate::query::sql_dialect::Table;

#[derive(Debug, PartialEq)]
pub struct Filter {
    /// The name in JSON. URLs use [`Self::parameter_name`], and so do flags, with hyphens for underscores.
    pub name: &'static str,
    /// What the API's description and MCP say about the filter.
    pub description: Option<&'static str>,
    pub kind: ValueKind,
    pub condition: Condition,
    /// A similar condition on the view `conversations`. Agents that send only logs have no traces, so the
    /// explanation of an empty result lists their conversations that meet it. If this is `None`, the filter
    /// does not narrow that list. The SQL runs as a user's would, so it must read views, not tables.
    pub logs_only_condition: Option<&'static str>,
    /// The condition on a model call or an occurrence of a problem, if their rows have the value themselves.
    /// Otherwise they pass when their trace does.
    pub row_condition: Option<&'static str>,
    pub suggestions: Suggestions,
    pub flag: Flag,
    pub form_field: FormField,
}

/// The values that a filter takes.
#[derive(Debug, PartialEq)]
pub enum ValueKind {
    Text,
    Number,
    /// A time or an age, as [`crate::time::parse`] reads it.
    Time,
    /// The labels are what the web UI calls the two values.
    Boolean {
        true_label: &'static str,
        false_label: &'static str,
    },
    /// One of a few words. `options` holds each word with its label in the web UI, and `type_name` is the
    /// name of the set in the API's description.
    Choice {
        type_name: &'static str,
        options: &'static [(&'static str, &'static str)],
    },
    /// A key and a value. This is the only kind that a search may have several times.
    Tag,
}

/// What a trace must meet to pass a filter.
///
/// The SQL must be valid in both DuckDB and ClickHouse. Each `?` in it stands for the filter's value.
#[derive(Debug, PartialEq)]
pub enum Condition {
    /// A condition on the trace's own row.
    Trace(&'static str),
    /// A condition that at least one of the trace's rows in the table meets.
    AnyRow(Table, &'static str),
    /// Some span of the trace belongs to the service. `SqlDialect::trace_has_service` writes the SQL.
    HasService,
    /// The trace contains the text. `SqlDialect::traces_with_text` writes the SQL.
    HasText,
    /// Some span or its resource has the attribute. `SqlDialect::traces_with_tag` writes the SQL.
    HasTag,
    /// The trace or its conversation has an evaluation that meets a [`ScoreCondition`](super::ScoreCondition).
    HasScore,
}

/// The values that the explanation of an empty result offers in place of the given one.
#[derive(Debug, PartialEq)]
pub enum Suggestions {
    None,
    /// The distinct values of these text columns. Each pair is a view's name and a column's name.
    Columns(&'static [(&'static str, &'static str)]),
    /// The other values of a boolean or of a choice.
    OtherOptions,
    /// The services that sent anything, also those without traces.
    Services,
    /// The attributes of a few traces.
    Tags,
    /// The earliest and the latest start of a trace.
    TimeRange,
    LongestDuration,
}

/// How a filter appears on the command line.
#[derive(Debug, PartialEq)]
pub struct Flag {
    pub alias: Option<&'static str>,
    /// What the help calls the value.
    pub value_name: &'static str,
    /// The text in `--help`. If this is `None`, the filter's description is used.
    pub help: Option<&'static str>,
}

/// How a filter appears in the web UI's form.
#[derive(Debug, PartialEq)]
pub struct FormField {
    pub label: &'static str,
    /// What the field shows while it is empty.
    pub placeholder: &'static str,
}

impl Filter {
    /// Finds a filter by its name in JSON or in a URL.
    pub fn named(name: &str) -> Option<&'static Self> {
        super::FILTERS.iter().find(|filter| filter.name == name || filter.parameter_name() == name)
    }

    /// The name in a URL and on the command line. There `tags` is `tag`, which is repeated for each tag.
    pub fn parameter_name(&self) -> &'static str {
        if self.kind == ValueKind::Tag { "tag" } else { self.name }
    }

    /// The JSON Schema of the filter's value, with its description.
    pub(in crate::query) fn json_schema(&self, generator: &mut SchemaGenerator) -> Schema {
        let mut schema = match self.kind {
            ValueKind::Text => generator.subschema_for::<Option<String>>(),
            ValueKind::Number => generator.subschema_for::<Option<f64>>(),
            ValueKind::Boolean { .. } => generator.subschema_for::<Option<bool>>(),
            ValueKind::Time => json_schema!({ "type": ["string", "integer", "null"] }),
            ValueKind::Choice { type_name, .. } => choice_schema(type_name, &self.kind.options(), generator),
            ValueKind::Tag => json_schema!({
                "type": "object",
                "additionalProperties": {
                    "type": ["string", "number", "boolean", "array"],
                    "items": { "type": ["string", "number", "boolean"] },
                },
            }),
        };
        if let Some(description) = self.description {
            schema.insert("description".to_owned(), description.into());
        }
        schema
    }
}

impl ValueKind {
    /// Every value of a boolean or of a choice, with its label. The other kinds have no such list.
    pub fn labelled_options(&self) -> Vec<(&'static str, &'static str)> {
        match *self {
            Self::Boolean { true_label, false_label } => vec![("true", true_label), ("false", false_label)],
            Self::Choice { options, .. } => options.to_vec(),
            Self::Text | Self::Number | Self::Time | Self::Tag => Vec::new(),
        }
    }

    /// [`Self::labelled_options`] without the labels.
    pub fn options(&self) -> Vec<&'static str> {
        self.labelled_options().into_iter().map(|(option, _)| option).collect()
    }
}

/// The schema that an optional enum named `type_name` would have.
fn choice_schema(type_name: &str, options: &[&str], generator: &mut SchemaGenerator) -> Schema {
    if generator.settings().inline_subschemas {
        let options: Vec<Json> = options.iter().map(|option| json!(option)).chain([Json::Null]).collect();
        return json_schema!({ "type": ["string", "null"], "enum": options });
    }
    generator.definitions_mut().insert(type_name.to_owned(), json!({ "type": "string", "enum": options }));
    let definitions = generator.settings().definitions_path.trim_matches(['#', '/']);
    json_schema!({ "anyOf": [{ "$ref": format!("#/{definitions}/{type_name}") }, { "type": "null" }] })
}
