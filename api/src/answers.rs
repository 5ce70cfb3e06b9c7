//! What a server adds to its stores' answers: it logs users' SQL, and puts its own counters in the status.

use spanbook_schema::{
    Error, Reply,
    access::Action,
    query::{Answer, CurrentStatus, Query, Request, Status},
};

use crate::{Api, Caller};

impl Query for Api {
    fn ask(&self, request: Request) -> Reply<'_, Answer> {
        // An MCP call runs apart from its HTTP request, so it has no caller here. It is logged as a whole instead.
        let caller = Caller::of_this_request();
        Box::pin(async move { self.answer(caller.as_ref(), request).await })
    }
}

impl Api {
    pub(crate) async fn answer(&self, caller: Option<&Caller>, request: Request) -> Result<Answer, Error> {
        match (&request, caller) {
            (Request::Sql(sql), Some(caller)) => {
                let statement = sql.query.clone();
                let answer = self.query_router.ask(request);
                self.access_log.run_and_record(caller, Action::Sql, &statement, answer).await
            }
            (Request::Status(_), _) => {
                let server = Some(self.server_status());
                Ok(Answer::to::<CurrentStatus>(Status { server, ..self.query_router.status().await? }))
            }
            _ => self.query_router.ask(request).await,
        }
    }
}
