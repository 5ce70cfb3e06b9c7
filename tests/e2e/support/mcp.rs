//! The official MCP client. Every call also checks what must hold for all replies.

use std::process::Stdio;

use rmcp::{
    RoleClient,
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use serde_json::Value;
use tokio::process::Child;

use super::{Folder, TestServer};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Era {
    /// Up to 2025-11-25, which opens with `initialize`.
    Handshake,
    /// From 2026-07-28.
    Stateless,
}

impl Era {
    fn lifecycle(self) -> ClientLifecycleMode {
        match self {
            Self::Handshake => ClientLifecycleMode::Initialize,
            Self::Stateless => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
            }
        }
    }
}

pub(crate) struct Mcp {
    pub(crate) peer: RunningService<RoleClient, ()>,
    _child: Option<Child>,
}

impl Mcp {
    pub(crate) async fn over_http(server: &TestServer, era: Era) -> Self {
        let config = StreamableHttpClientTransportConfig::with_uri(format!("{}/mcp", server.url));
        let transport = StreamableHttpClientTransport::with_client(server.http.clone(), config);
        Self { peer: ().serve_with_lifecycle(transport, era.lifecycle()).await.unwrap(), _child: None }
    }

    pub(crate) async fn over_stdio(folder: &Folder, era: Era) -> Self {
        let mut child =
            folder.command(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pipes = (child.stdout.take().unwrap(), child.stdin.take().unwrap());
        Self { peer: ().serve_with_lifecycle(pipes, era.lifecycle()).await.unwrap(), _child: Some(child) }
    }

    pub(crate) fn request(tool: &str, arguments: Value) -> CallToolRequestParams {
        CallToolRequestParams::new(tool.to_owned()).with_arguments(serde_json::from_value(arguments).unwrap())
    }

    async fn outcome(&self, tool: &str, arguments: Value) -> (bool, Value) {
        let result = self.peer.call_tool(Self::request(tool, arguments)).await.unwrap();
        let [text] = &result.content[..] else { panic!("{result:?}") };
        let (text, reply) = (&text.as_text().unwrap().text, result.structured_content.unwrap());
        assert!(text.len() <= 20_000, "{tool} gave {} bytes", text.len());
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), reply);
        assert!(text.starts_with(r#"{"notice":"Only notice and notes are this server's"#), "{text}");
        (result.is_error == Some(true), reply)
    }

    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Value {
        let (is_error, reply) = self.outcome(tool, arguments.clone()).await;
        assert!(!is_error, "{tool} {arguments}: {reply}");
        reply
    }

    /// The message and the hint of a call that must fail.
    pub(crate) async fn error(&self, tool: &str, arguments: Value) -> String {
        let (is_error, reply) = self.outcome(tool, arguments).await;
        assert!(is_error, "{reply}");
        reply["error"].to_string()
    }

    /// A reply, and all that its `next_call` leads to.
    pub(crate) async fn pages(&self, tool: &str, arguments: Value) -> Vec<Value> {
        let mut pages = vec![self.call(tool, arguments).await];
        while let Some(next) = pages.last().unwrap().get("next_call").cloned() {
            assert!(pages.len() < 500, "the pages do not end");
            pages.push(self.call(next["tool"].as_str().unwrap(), next["arguments"].clone()).await);
        }
        pages
    }
}

/// The items of one list, over all pages.
pub(crate) fn items<'a>(pages: &'a [Value], list: &'a str) -> impl Iterator<Item = &'a Value> {
    pages.iter().flat_map(move |page| page[list].as_array().unwrap())
}
