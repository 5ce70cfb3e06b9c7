//! How to point an agent at this server. It is the first page while the store is empty.

use axum::http::{header, request::Parts};
use maud::{Markup, html};
use spanbook_otlp::Signal;
use spanbook_schema::{access::SignedIn, query::Status};

use crate::{format::counted, page::Page, parts};

/// Each recipe has a name, a remark and the commands to run. `{url}` stands for this server.
const RECIPES: [(&str, &str, &str); 6] = [
    (
        "Any OpenTelemetry SDK",
        "For anything that exports OTLP. docs/connecting.md has the switches of two dozen frameworks.",
        "export OTEL_EXPORTER_OTLP_ENDPOINT={url}
export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
export OTEL_SERVICE_NAME=my-agent",
    ),
    (
        "Python",
        "With the variables above, and no change to the code. Swap the instrumentation for that of your library.",
        "pip install 'opentelemetry-distro[otlp]' openinference-instrumentation-openai
opentelemetry-instrument python agent.py",
    ),
    (
        "Node.js and the Vercel AI SDK",
        "With the variables above. Turn on the AI SDK's telemetry for the calls that you want to see.",
        "npm install @opentelemetry/api @opentelemetry/auto-instrumentations-node
node --require @opentelemetry/auto-instrumentations-node/register agent.js",
    ),
    (
        "Claude Code",
        "Its log records are enough: they show under Conversations, with the cost of each turn.",
        "export CLAUDE_CODE_ENABLE_TELEMETRY=1 OTEL_LOGS_EXPORTER=otlp
export OTEL_LOG_USER_PROMPTS=1 OTEL_LOG_ASSISTANT_RESPONSES=1 OTEL_LOG_TOOL_DETAILS=1
export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf OTEL_EXPORTER_OTLP_ENDPOINT={url}",
    ),
    (
        "Codex",
        "In ~/.codex/config.toml.",
        "[otel]
log_user_prompt = true
exporter = { otlp-http = { endpoint = \"{url}/v1/logs\", protocol = \"binary\" } }",
    ),
    (
        "Gemini CLI",
        "It sends gRPC, which has its own port: 4317, unless you chose another.",
        "export GEMINI_TELEMETRY_ENABLED=true GEMINI_TELEMETRY_OTLP_ENDPOINT=http://127.0.0.1:4317",
    ),
];

pub(crate) async fn page(request: Parts) -> Page {
    Page::new("Connect an agent", html! { .narrow { h1 { "Connect an agent" } (recipes(&request)) } })
}

fn stored(status: &Status, signal: Signal) -> u64 {
    status.signals.iter().filter(|it| it.signal == signal).map(|it| it.stored).sum()
}

pub(super) fn lacks_spans(status: &Status) -> bool {
    stored(status, Signal::Traces) == 0
}

/// The first page until a span or a model call has arrived. Metrics often come first, and show nothing there.
pub(super) fn waiting(request: &Parts, status: &Status) -> Page {
    let others = [(Signal::Metrics, "data point"), (Signal::Logs, "log record")]
        .map(|(signal, noun)| (stored(status, signal), noun));
    let others: Vec<String> =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun)).collect();
    let problem = status
        .server
        .iter()
        .flat_map(|server| &server.ingest)
        .find_map(|counts| counts.last_problem.as_ref());
    let content = html! {
        .narrow {
            h1 { "Connect an agent" }
            #waiting role="status" {
                p.notice {
                    span.pulse {}
                    @if others.is_empty() { "Nothing has arrived yet." }
                    @else { "spanbook has " a href="/status" { (others.join(" and ")) } ", but no span and no model call yet." }
                    " This page changes by itself when the first one comes."
                }
                @if let Some(problem) = problem { p.notice.bad { "Something came, but spanbook " (problem) } }
            }
            (recipes(request))
            p.muted {
                "No agent at hand? " code { "spanbook serve --demo" } " shows a made-up day, and "
                code { "spanbook import FILE" } " reads OTLP files."
            }
        }
    };
    Page::new("Connect an agent", content)
}

fn recipes(Parts { uri, headers, extensions, .. }: &Parts) -> Markup {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let host = host.or(uri.authority().map(|authority| authority.as_str())).unwrap_or("127.0.0.1:4318");
    let url = format!("{}://{host}", uri.scheme_str().unwrap_or("http"));
    html! {
        @if extensions.get::<SignedIn>().is_some() {
            p.notice {
                "Senders need a token with the scope ingest: "
                code { "OTEL_EXPORTER_OTLP_HEADERS=\"Authorization=Bearer SECRET\"" }
            }
        }
        @for (name, remark, commands) in RECIPES {
            section.card.recipe {
                h2 { (name) }
                (parts::copy_button(""))
                p.muted { (remark) }
                pre { @for (index, piece) in commands.split("{url}").enumerate() {
                    @if index > 0 { span data-origin { (url) } }
                    (piece)
                } }
            }
        }
    }
}
