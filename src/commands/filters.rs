//! The flags that choose traces. They are the arguments of SearchTraces.

use spanbook_schema::{Error, query::Search};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub(crate) struct Filters {
    /// Traces that started at or after this: RFC 3339, a date, epoch ms, or an age such as 24h
    #[arg(long, visible_alias = "since", value_name = "TIME")]
    start_time: Option<String>,
    /// Traces that started at or before this
    #[arg(long, visible_alias = "until", value_name = "TIME")]
    end_time: Option<String>,
    /// The service of any span
    #[arg(long, visible_alias = "service", value_name = "NAME")]
    service_name: Option<String>,
    /// The name or operation of any span
    #[arg(long, visible_alias = "operation", value_name = "NAME")]
    operation_name: Option<String>,
    /// The whole trace took at least this long
    #[arg(long, value_name = "MS")]
    min_duration_ms: Option<String>,
    /// An attribute of any span or its resource; can be repeated
    #[arg(long, alias = "tags", value_name = "KEY=VALUE")]
    tag: Vec<String>,
    /// Whether some span failed
    #[arg(long, value_parser = ["ok", "error"])]
    status: Option<String>,
    /// A substring, in any letter case, of a message, a tool's payload or an error
    #[arg(long)]
    text: Option<String>,
    /// A model that was called
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// An agent that called a model, or its service if it has no name
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// A tool that was called
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    #[arg(long, visible_alias = "conversation", value_name = "ID")]
    conversation_id: Option<String>,
    #[arg(long, visible_alias = "run", value_name = "ID")]
    run_id: Option<String>,
    #[arg(long, visible_alias = "user", value_name = "ID")]
    user_id: Option<String>,
    /// Whether an image, document or other file went with it
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_parser = ["true", "false"])]
    has_attachment: Option<String>,
    /// Whether nothing is missing from it
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_parser = ["true", "false"])]
    history_complete: Option<String>,
}

impl Filters {
    pub(crate) fn into_search(self) -> Result<Search, Error> {
        let named = [
            ("start_time", self.start_time),
            ("end_time", self.end_time),
            ("service_name", self.service_name),
            ("operation_name", self.operation_name),
            ("min_duration_ms", self.min_duration_ms),
            ("status", self.status),
            ("text", self.text),
            ("model", self.model),
            ("agent", self.agent),
            ("tool", self.tool),
            ("conversation_id", self.conversation_id),
            ("run_id", self.run_id),
            ("user_id", self.user_id),
            ("has_attachment", self.has_attachment),
            ("history_complete", self.history_complete),
        ];
        let all = named.into_iter().chain(self.tag.into_iter().map(|tag| ("tag", Some(tag))));
        Search::from_parameters(all.filter_map(|(name, value)| Some((name.to_owned(), value?))))
    }
}
