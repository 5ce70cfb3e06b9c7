//! Writes MCP calls to the access log: directly within a server, and through the API from `spanbook mcp`.

use std::sync::Arc;

use axum::http::request::Parts;
use spanbook_api::{AccessLog, Caller};
use spanbook_mcp_server::CallLog;
use spanbook_schema::{
    Reply,
    access::{Access, Action},
};

use crate::client::Client;

pub(crate) struct ServerLog(pub(crate) Arc<AccessLog>);

impl CallLog for ServerLog {
    fn record(&self, request: Option<&Parts>, call: Access) -> Reply<'_, ()> {
        let caller = request.and_then(|request| request.extensions.get::<Caller>());
        self.0.record(caller.unwrap_or(&Caller::Anonymous), Action::Mcp, call);
        Box::pin(async { Ok(()) })
    }
}

impl CallLog for Client {
    fn record(&self, _: Option<&Parts>, call: Access) -> Reply<'_, ()> {
        self.post("/api/v1/access-log/mcp".to_owned(), call)
    }
}
