//! What a request needs to reach its route. Whatever is not listed needs `admin`.

use http::Method;
use spanbook_schema::audit::Role;

use super::{Caller, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Scope(Scope),
    /// The handler knows which.
    AnAuditRole,
}

impl Need {
    pub(crate) const INGEST: Self = Self::Scope(Scope::Ingest);
    pub(crate) const READ: Self = Self::Scope(Scope::Read);
    pub(crate) const ADMIN: Self = Self::Scope(Scope::Admin);

    pub(super) fn of(method: &Method, path: &str) -> Self {
        let reads = matches!(*method, Method::GET | Method::HEAD);
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        match segments[..] {
            ["v1", ..] | ["api", "v1", "import", _] => Self::INGEST,
            ["healthz" | "login" | "logout"] => Self::Nothing,
            ["assets", _, ..] if reads => Self::Nothing,
            ["mcp" | "sql"] | ["api", "v1", "sql", ..] | ["api", "v1", "export"] => Self::READ,
            ["api", "v1", "traces" | "status" | "events" | "audit" | "openapi.json", ..] if reads => {
                Self::READ
            }
            ["api", "v1", "audit", "events" | "gates" | "reviews" | "releases"] => Self::AnAuditRole,
            ["api", "v1", "overview" | "threads" | "findings" | "arrivals"] if reads => Self::READ,
            ["api", ..] => Self::ADMIN,
            // The web UI's pages.
            _ if reads => Self::READ,
            _ => Self::ADMIN,
        }
    }

    pub(super) fn is_met_by(self, caller: &Caller) -> bool {
        match self {
            Self::Nothing => true,
            Self::Scope(scope) => caller.has(scope),
            Self::AnAuditRole => Role::ALL.into_iter().any(|role| caller.has(Scope::Audit(role))),
        }
    }

    /// Any one of them will do.
    pub(crate) fn scopes(self) -> Vec<&'static str> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Scope(scope) => vec![scope.name()],
            Self::AnAuditRole => Role::ALL.map(Role::scope).to_vec(),
        }
    }
}
