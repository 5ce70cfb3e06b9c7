//! [`Query`] over the HTTP API.

use axum::{body::Bytes, http::Method};
use serde::{Serialize, de::DeserializeOwned};
use spanbook_schema::{
    Listed, Reply,
    query::{
        Arrivals, Conversation, Export, ExportPage, FindingGroup, Overview, Period, Query, Search,
        SearchPage, Sql, SqlResult, Status, ThreadFilter, ThreadPage, Trace, TraceRef,
    },
};

use super::{
    Client, JSON, path_segment,
    session::{whole, with_parameters},
};

impl Client {
    pub(crate) fn get<T: DeserializeOwned>(&self, path: String) -> Reply<'_, T> {
        Box::pin(async move { self.connect().await?.get(&path).await })
    }

    pub(crate) fn post<T: DeserializeOwned>(
        &self,
        path: String,
        body: impl Serialize + Send + Sync + 'static,
    ) -> Reply<'_, T> {
        Box::pin(async move { self.connect().await?.post(&path, &body).await })
    }
}

impl Query for Client {
    fn sql(&self, request: Sql) -> Reply<'_, SqlResult> {
        self.post("/api/v1/sql".to_owned(), request)
    }

    fn search(&self, search: Search) -> Reply<'_, SearchPage> {
        self.get(search_path(&search))
    }

    fn trace(&self, id: TraceRef) -> Reply<'_, Trace> {
        self.get(format!("/api/v1/traces/{id}"))
    }

    fn trace_otlp(&self, id: TraceRef) -> Reply<'_, String> {
        Box::pin(async move {
            let (session, path) = (self.connect().await?, format!("/api/v1/traces/{id}/otlp"));
            let reply = whole(session.send(Method::GET, &path, JSON, Bytes::new()).await?).await?;
            Ok(String::from_utf8_lossy(&reply).into_owned())
        })
    }

    fn conversation(&self, id: String) -> Reply<'_, Conversation> {
        self.get(format!("/api/v1/conversations/{}", path_segment(&id)))
    }

    fn export(&self, request: Export) -> Reply<'_, ExportPage> {
        self.post("/api/v1/export".to_owned(), request)
    }

    fn overview(&self, period: Period) -> Reply<'_, Overview> {
        self.get(with_parameters("/api/v1/overview", &period))
    }

    fn threads(&self, filter: ThreadFilter) -> Reply<'_, ThreadPage> {
        self.get(with_parameters("/api/v1/threads", &filter))
    }

    fn findings(&self) -> Reply<'_, Listed<FindingGroup>> {
        self.get("/api/v1/findings".to_owned())
    }

    fn arrivals(&self, after: Option<u64>) -> Reply<'_, Arrivals> {
        self.get(with_parameters("/api/v1/arrivals", &[("after", after)]))
    }

    fn status(&self) -> Reply<'_, Status> {
        Box::pin(async move {
            let session = self.connect().await?;
            let status: Status = session.get("/api/v1/status").await?;
            Ok(Status { server: status.server.filter(|_| session.has_server()), ..status })
        })
    }
}

pub(crate) fn search_path(search: &Search) -> String {
    with_parameters("/api/v1/traces", &search.to_parameters())
}
