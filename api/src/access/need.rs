//! What a request needs to reach its route. Whatever is not listed needs `admin`.

use http::Method;
use spanbook_audit::Role;

use super::{Caller, Scope};
use crate::api;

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
        // Also what is nearly OTLP, so that a sender hears what is wrong with its endpoint.
        if path.starts_with("/v1/") {
            return Self::INGEST;
        }
        let reads = matches!(*method, Method::GET | Method::HEAD);
        api::need(method, path).unwrap_or(match path {
            "/login" | "/logout" => Self::Nothing,
            "/mcp" => Self::READ,
            _ if !reads || path.starts_with("/api/") => Self::ADMIN,
            // The web UI, which is given nothing to write with.
            _ if path.starts_with("/assets/") => Self::Nothing,
            _ => Self::READ,
        })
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
