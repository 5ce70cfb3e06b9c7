//! What a request needs to reach its route. An unknown API route, and any unknown write, needs `admin`.

use http::Method;
use spanbook_audit::Role;
use spanbook_collector::GRPC_HEALTH_PATH;

use super::caller::{Caller, Scope};

#[derive(Debug, Clone, Copy)]
pub(crate) struct RouteRule {
    pub(crate) requirement: Requirement,
    pub(crate) allows_restricted_tokens: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Requirement {
    NoToken,
    Scope(Scope),
    /// Any role in the audit gets past the gate. The audit log then checks the role that each event needs.
    AnyAuditRole,
    /// A form of the web UI. It needs the scope `annotate`, and must come from one of the server's own pages.
    OwnForm,
}

impl Requirement {
    pub(crate) const INGEST: Self = Self::Scope(Scope::Ingest);
    pub(crate) const READ: Self = Self::Scope(Scope::Read);
    pub(crate) const ANNOTATE: Self = Self::Scope(Scope::Annotate);
    pub(crate) const ADMIN: Self = Self::Scope(Scope::Admin);

    /// `route` is the pattern that the router matched, if any.
    pub(super) fn on_grpc_port(route: Option<&str>) -> Self {
        // Health probes cannot send a token.
        if route == Some(GRPC_HEALTH_PATH) { Self::NoToken } else { Self::INGEST }
    }

    /// For an HTTP request that matches no row of the API's table.
    pub(super) fn of_unlisted(method: &Method, path: &str) -> Self {
        let only_reads = matches!(*method, Method::GET | Method::HEAD);
        match path {
            // A sender whose path is nearly OTLP's gets through, to hear what is wrong with its endpoint.
            _ if path.starts_with("/v1/") => Self::INGEST,
            "/login" | "/logout" => Self::NoToken,
            "/mcp" => Self::READ,
            _ if method == Method::POST && (path == "/feedback" || path.starts_with("/problems/")) => {
                Self::OwnForm
            }
            _ if !only_reads || path.starts_with("/api/") => Self::ADMIN,
            // The rest belongs to the web UI, and only reads.
            _ if path.starts_with("/assets/") => Self::NoToken,
            _ => Self::READ,
        }
    }

    pub(super) fn is_met_by(self, caller: &Caller) -> bool {
        match self {
            Self::NoToken => true,
            Self::Scope(scope) => caller.has(scope),
            Self::OwnForm => caller.has(Scope::Annotate),
            Self::AnyAuditRole => Role::ALL.into_iter().any(|role| caller.has(Scope::Audit(role))),
        }
    }

    /// The names of the scopes, of which any one is enough.
    pub(crate) fn scopes(self) -> Vec<&'static str> {
        match self {
            Self::NoToken => Vec::new(),
            Self::Scope(scope) => vec![scope.name()],
            Self::OwnForm => vec![Scope::Annotate.name()],
            Self::AnyAuditRole => Role::ALL.map(Role::scope).to_vec(),
        }
    }
}
