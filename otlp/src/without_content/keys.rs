//! What a key says about its value, by its words: `ai.toolCall.args` reads as ai, tool, call, args.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KeyClass {
    /// The value is dropped whatever its type, since a tool's result may well be a number.
    Content,
    /// Token counts or cost, alone or as a JSON object.
    Usage,
    /// A number, perhaps sent as a string.
    Measure,
    /// A single word, such as an id or a model.
    Label,
    /// What a developer called something, which may be a few words.
    Name,
    Url,
    Unknown,
}

/// A level of a key that ends in one of these words holds content, and so does every level beneath it.
#[rustfmt::skip]
const CONTAINERS: &[&str] = &[
    "answer", "args", "argument", "arguments", "body", "choices", "content", "contents", "definitions", "documents",
    "history", "inputs", "instructions", "kwargs", "messages", "outputs", "parameters", "params", "parts",
    "payload", "prompts", "question", "records", "result", "results", "text", "variable", "variables", "vector",
];

/// These words also mark content, except that a few labels directly beneath them describe the content, as
/// `input.mime_type` does.
const DESCRIBED: &[&str] = &["completion", "input", "output", "prompt", "query"];

/// These words mean content at the end of a key, but are a plain namespace earlier in it, as in
/// `gen_ai.response.id`.
const LEAVES: &[&str] = &["argv", "command", "line", "message", "request", "response", "value"];

#[rustfmt::skip]
const MEASURES: &[&str] = &[
    "attempt", "bytes", "code", "count", "duration", "index", "length", "ms", "ns", "port", "seconds", "seq",
    "sequence", "size", "temperature",
];

#[rustfmt::skip]
const LABELS: &[&str] = &[
    "arch", "class", "decision", "effort", "env", "environment", "fingerprint", "format", "id", "ids", "kind",
    "language", "level", "method", "mimetype", "modality", "mode", "model", "namespace", "operation", "outcome",
    "phase", "provider", "region", "role", "route", "scheme", "sha256", "status", "subtype", "success", "tier",
    "timestamp", "tool", "transport", "type", "uuid", "version",
];

/// A developer chose the `name` of these things. The name of a file, a user or a city is content.
#[rustfmt::skip]
const NAMED: &[&str] = &[
    "agent", "call", "entity", "environment", "evaluation", "event", "function", "genkit", "host", "method", "model",
    "operation", "project", "provider", "resource", "server", "service", "span", "thread", "tool", "workflow",
];

#[rustfmt::skip]
const INFRASTRUCTURE: &[&str] = &[
    "cloud.", "deployment.", "faas.", "host.", "k8s.", "network.", "os.", "process.runtime.", "service.", "telemetry.",
];

pub(super) fn classify(key: &str) -> KeyClass {
    if let Some(class) = exception(key) {
        return class;
    }
    let mut levels = key.split(['.', ':']).peekable();
    let (mut previous, mut last) = ("", "");
    let mut is_usage = false;
    while let Some(level) = levels.next() {
        for word in words(level) {
            is_usage |= is_among(word, &["usage", "tokens", "cost"])
                || (is_among(last, &["token"]) && is_among(word, &["count", "details"]));
            (previous, last) = (last, word);
        }
        let is_content = match levels.peek() {
            _ if is_usage => false,
            _ if is_among(last, CONTAINERS) => true,
            None => is_among(last, DESCRIBED) || is_among(last, LEAVES),
            Some(next) => {
                let describes = is_among(next, &["mime_type", "tokens", "length", "size"]);
                is_among(last, DESCRIBED) && !describes
            }
        };
        if is_content {
            return KeyClass::Content;
        }
    }
    let is_finish_reason = is_among(last, &["reason", "reasons"]) && is_among(previous, &["finish", "stop"]);
    let is_error_code = is_among(last, &["code"]) && is_among(previous, &["error", "status"]);
    if is_among(last, LABELS) || is_finish_reason || is_error_code {
        KeyClass::Label
    } else if is_usage {
        KeyClass::Usage
    } else if is_among(last, MEASURES) {
        KeyClass::Measure
    } else if (is_among(last, &["name"]) && is_among(previous, NAMED))
        || INFRASTRUCTURE.iter().any(|prefix| key.starts_with(prefix))
    {
        KeyClass::Name
    } else {
        KeyClass::Unknown
    }
}

/// Classifies the keys whose words would mislead.
fn exception(key: &str) -> Option<KeyClass> {
    let is_requested_tool = || {
        key.starts_with("llm.output_messages.")
            && (key.ends_with(".tool_call.id") || key.ends_with(".tool_call.function.name"))
    };
    Some(match key {
        "gen_ai.system"
        | "llm.system"
        | "db.system"
        | "db.system.name"
        | "rpc.system"
        | "rpc.service"
        | "messaging.system"
        | "server.address"
        | "genkit:state"
        | "gen_ai.output.type"
        | "prompt.id"
        | "gen_ai.prompt.version"
        | "gen_ai.request.encoding_formats"
        | "code.function" => KeyClass::Label,
        "gen_ai.conversation.id"
        | "session.id"
        | "user.id"
        | "run.id"
        | "parent_run_id"
        | "gen_ai.agent.id"
        | "gen_ai.request.model"
        | "gen_ai.response.model"
        | "gen_ai.prompt.name"
        | "gen_ai.evaluation.score.label" => KeyClass::Name,
        "gen_ai.evaluation.score.value" => KeyClass::Measure,
        "url.full" | "http.url" => KeyClass::Url,
        _ if is_requested_tool() => KeyClass::Label,
        _ => return None,
    })
}

pub(super) fn is_token_count(key: &str) -> bool {
    let has_word = |list| key.split(['.', ':']).flat_map(words).any(|word| is_among(word, list));
    classify(key) == KeyClass::Usage && !has_word(&["max", "cost"])
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Splits snake_case, kebab-case and camelCase.
fn words(level: &str) -> impl Iterator<Item = &str> {
    level.split(['_', '-']).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let is_hump = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
            let end = rest.as_bytes().windows(2).position(is_hump).map_or(rest.len(), |at| at + 1);
            let word;
            (word, rest) = rest.split_at(end);
            Some(word).filter(|word| !word.is_empty())
        })
    })
}
