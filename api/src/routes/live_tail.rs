//! `GET /api/v1/events`: each trace that is new or has changed, as a server-sent event.
//!
//! An event's id is a position in the store, so a client that comes back with `Last-Event-ID` misses
//! nothing, even across a restart, and nothing is buffered for slow clients.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use serde_json::json;
use spanbook_schema::{
    Error,
    query::{Arrivals, Query},
};

use crate::{Shared, request::Parameters};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// Well below the 30 to 60 s after which proxies close an idle connection.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);

pub(crate) async fn stream(State(ui): Shared, parameters: Parameters, headers: HeaderMap) -> Response {
    let resumed = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let after = match resumed.as_deref().filter(|id| !id.is_empty()).or(parameters.get("after")) {
        Some(id) => id.trim().parse().map_err(|_| {
            let error = Error::bad_request(format!("{id:?} is not the id of an event"));
            (StatusCode::BAD_REQUEST, error.with_hint("pass one unchanged, or 0 for all traces"))
        }),
        None => match ui.query.arrivals(None).await {
            Ok(now) => Ok(now.position),
            Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, error)),
        },
    };
    let after: u64 = match after {
        Ok(after) => after,
        Err((status, error)) => return (status, Json(json!({ "error": error }))).into_response(),
    };
    // It has an id, so that a client that loses the connection before any trace resumes from here.
    let ready = Event::default().event("ready").id(after.to_string()).retry(POLL_EVERY).data("{}");
    let follower = Follower { query: Arc::clone(&ui.query), position: after, is_behind: true };
    let pages = stream::unfold(follower, |mut follower| async move {
        Some((stream::iter(follower.next().await), follower))
    });
    let events = stream::iter([ready]).chain(pages.flatten()).take_until(ui.stop.clone().cancelled_owned());
    let events = Sse::new(events.map(Ok::<_, Infallible>));
    let keep_alive = KeepAlive::new().interval(KEEP_ALIVE_EVERY).text("keep-alive");
    ([("x-accel-buffering", "no")], events.keep_alive(keep_alive)).into_response()
}

struct Follower {
    query: Arc<dyn Query>,
    position: u64,
    is_behind: bool,
}

impl Follower {
    async fn next(&mut self) -> Vec<Event> {
        if !std::mem::take(&mut self.is_behind) {
            tokio::time::sleep(POLL_EVERY).await;
        }
        let Arrivals { traces, position } = match self.query.arrivals(Some(self.position)).await {
            Ok(arrivals) => arrivals,
            Err(error) => return vec![Event::default().event("problem").data(json!(error).to_string())],
        };
        (self.position, self.is_behind) = (position, traces.len() >= Arrivals::PAGE_SIZE);
        let event = |trace| Event::default().event("trace").data(json!(trace).to_string());
        let mut events: Vec<Event> = traces.iter().map(event).collect();
        // Only the last of a page has an id: resuming from it must not skip the others.
        let last = events.pop().map(|last| last.id(position.to_string()));
        events.extend(last);
        events
    }
}
