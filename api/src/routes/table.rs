//! Every route of the API. The router, the gate's scopes and the OpenAPI description are all made from
//! this table, so none can have a route that the others lack.

use std::sync::LazyLock;

use axum::{extract::DefaultBodyLimit, handler::Handler};
use http::Method;
use spanbook_audit::{
    self as log, ChainCheck, DecisionFilter, DecisionPage, DecisionReport, GateOutcome, GateReport,
    RecordedRelease, Release, Review, SubmissionKind, Thresholds,
};
use spanbook_collector::Receipt;
use spanbook_schema::{
    Listed,
    access::Access,
    query::{
        Arrivals, Conversation, Export, ExportPage, FindingGroup, Overview, Period, Search, SearchPage, Sql,
        SqlResult, Status, ThreadFilter, ThreadPage,
    },
    removal::{Forget, Forgotten},
};

use super::{
    DiagnosedTrace, ParquetRequest, RecordCount, audit, health, lifecycle, live_tail, metrics, operations,
    route::{JSON, Route},
    sql, summaries, traces,
};
use crate::access::Requirement;

const OTLP: &[&str] = &["application/x-protobuf", JSON];
const JSON_LINES: &str = "application/jsonl";
/// A filtered export names every trace in its query. This holds two million.
const PARQUET_QUERY_BYTES: usize = 64 << 20;

pub(super) static ROUTES: LazyLock<Vec<Route>> =
    LazyLock::new(|| [ingest(), queries(), decisions(), administration()].into_iter().flatten().collect());

fn get(path: &'static str, requirement: Requirement, summary: &'static str) -> Route {
    Route::new(Method::GET, path, requirement, summary)
}

fn post(path: &'static str, requirement: Requirement, summary: &'static str) -> Route {
    Route::new(Method::POST, path, requirement, summary)
}

fn ingest() -> Vec<Route> {
    let otlp = |path, summary| post(path, Requirement::INGEST, summary).takes_media(OTLP).gives_media(OTLP);
    vec![
        otlp("/v1/traces", "Send spans over OTLP/HTTP"),
        otlp("/v1/logs", "Send log records over OTLP/HTTP"),
        otlp("/v1/metrics", "Send metrics over OTLP/HTTP"),
        post("/api/v1/import/{signal}", Requirement::INGEST, "Store an OTLP request, and count what was new")
            .takes_media(OTLP)
            .gives::<Receipt>()
            .to(operations::import),
    ]
}

fn queries() -> Vec<Route> {
    vec![
        post("/api/v1/sql", Requirement::READ, "Run one statement that only reads")
            .takes::<Sql>()
            .gives::<SqlResult>()
            .to(sql::rows),
        post("/api/v1/sql/parquet", Requirement::READ, "Run one statement, and get all its rows as Parquet")
            .takes::<ParquetRequest>()
            .gives_media(&["application/vnd.apache.parquet"])
            .to(sql::parquet.layer(DefaultBodyLimit::max(PARQUET_QUERY_BYTES))),
        get("/api/v1/traces", Requirement::READ, "Search traces")
            .asks::<Search>()
            .gives::<SearchPage>()
            .to(traces::search),
        get("/api/v1/traces/{id}", Requirement::READ, "Read a trace, with its spans, findings and decisions")
            .gives::<DiagnosedTrace>()
            .to(traces::trace),
        get("/api/v1/traces/{id}/otlp", Requirement::READ, "Read a trace's spans as OTLP/JSON")
            .gives_media(&[JSON])
            .to(traces::otlp),
        get("/api/v1/conversations/{id}", Requirement::READ, "Read a conversation")
            .gives::<Conversation>()
            .to(traces::conversation),
        get("/api/v1/overview", Requirement::READ, "Sum up a period")
            .asks::<Period>()
            .gives::<Overview>()
            .to(summaries::overview),
        get("/api/v1/threads", Requirement::READ, "List conversations or runs")
            .asks::<ThreadFilter>()
            .gives::<ThreadPage>()
            .to(summaries::threads),
        get("/api/v1/findings", Requirement::READ, "List departures from the conventions")
            .gives::<Listed<FindingGroup>>()
            .to(summaries::findings),
        get("/api/v1/arrivals", Requirement::READ, "See what came after a position")
            .asks::<summaries::Since>()
            .gives::<Arrivals>()
            .to(summaries::arrivals),
        get("/api/v1/events", Requirement::READ, "Follow arrivals as they come")
            .gives_media(&["text/event-stream"])
            .to(live_tail::events),
        post("/api/v1/export", Requirement::READ, "Read stored records, a page at a time")
            .takes::<Export>()
            .gives::<ExportPage>()
            .to(operations::export),
        post("/mcp", Requirement::READ, "Speak MCP over Streamable HTTP")
            .takes_media(&[JSON])
            .gives_media(&[JSON]),
        post(
            "/api/v1/access-log/mcp",
            Requirement::READ,
            "Log an MCP call that was served over stdio, in the caller's name",
        )
        .takes::<Access>()
        .gives::<()>()
        .to(operations::log_mcp_call),
    ]
}

fn decisions() -> Vec<Route> {
    let write = |path, kind, summary| {
        post(path, Requirement::AnyAuditRole, summary)
            .takes_media(&[JSON_LINES])
            .gives::<log::Receipt>()
            .to(move |api, caller, headers, body| audit::append(kind, api, caller, headers, body))
    };
    vec![
        write(
            "/api/v1/audit/events",
            SubmissionKind::Events,
            "Append events, each of which needs its role's scope",
        )
        .takes_media(&[JSON]),
        write("/api/v1/audit/gates", SubmissionKind::Gates, "Append outcomes of gates, as audit:platform")
            .takes::<Vec<GateOutcome>>(),
        write(
            "/api/v1/audit/reviews",
            SubmissionKind::Reviews,
            "Append reviews of outcomes, as audit:platform",
        )
        .takes::<Vec<Review>>(),
        write("/api/v1/audit/releases", SubmissionKind::Releases, "Append releases, as audit:platform")
            .takes::<Vec<Release>>(),
        get("/api/v1/audit/decisions", Requirement::READ, "List decisions")
            .asks::<DecisionFilter>()
            .gives::<DecisionPage>()
            .to(audit::decisions),
        get("/api/v1/audit/decisions/{*id}", Requirement::READ, "Judge a decision by the rules")
            .asks::<audit::Asked>()
            .gives::<DecisionReport>()
            .to(audit::report),
        get("/api/v1/audit/gates", Requirement::READ, "Compare each gate with the audit")
            .asks::<Thresholds>()
            .gives::<Vec<GateReport>>()
            .to(audit::gates),
        get("/api/v1/audit/releases", Requirement::READ, "List releases")
            .gives::<Vec<RecordedRelease>>()
            .to(audit::releases),
        get("/api/v1/audit/chain", Requirement::READ, "Check the hash chain")
            .asks::<audit::Pin>()
            .gives::<ChainCheck>()
            .to(audit::check),
    ]
}

fn administration() -> Vec<Route> {
    vec![
        post("/api/v1/forget", Requirement::ADMIN, "Remove traces, conversations or users")
            .takes::<Forget>()
            .gives::<Forgotten>()
            .to(lifecycle::forget),
        post("/api/v1/backup", Requirement::ADMIN, "Get a copy of the store")
            .gives_media(&["application/octet-stream"])
            .to(lifecycle::backup),
        post(
            "/api/v1/scan",
            Requirement::ADMIN,
            "Read the store's whole file for damage, and get the status after that",
        )
        .gives::<Status>()
        .to(operations::scan_store),
        Route::new(
            Method::DELETE,
            "/api/v1/upstreams/{name}",
            Requirement::ADMIN,
            "Give up a removed upstream's backlog",
        )
        .gives::<RecordCount>()
        .to(operations::drop_upstream),
        post("/api/v1/upstreams/{name}/probe", Requirement::ADMIN, "Test an upstream")
            .gives_media(&[JSON])
            .to(operations::probe_upstream),
        post("/api/v1/upstreams/{name}/replay", Requirement::ADMIN, "Send again what an upstream refused")
            .gives::<RecordCount>()
            .to(operations::replay_upstream),
        get("/api/v1/status", Requirement::READ, "See what arrived, and what each upstream has taken")
            .gives::<Status>()
            .to(operations::status),
        get("/api/v1/openapi.json", Requirement::READ, "Read this description")
            .gives_media(&[JSON])
            .to(super::openapi),
        get("/metrics", Requirement::READ, "Read the counters in Prometheus's format")
            .gives_media(&[metrics::PROMETHEUS])
            .to(metrics::metrics),
        get("/healthz", Requirement::NoToken, "Check that the server works")
            .gives::<health::Health>()
            .to(health::health),
    ]
}
