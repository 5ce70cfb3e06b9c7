//! The time limits of a connection. They count only while the server waits for the client.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{BoxError, body::Body};
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};

/// A body may take longer than `limits.receive_time` as long as it keeps up this rate.
const MIN_BYTES_PER_SECOND: u32 = 16 << 10;
/// Replies go out in chunks, so that a slow reader's progress shows.
const CHUNK_BYTES: usize = 256 << 10;

/// Whether the server is busy on one connection, and if not, how long it will wait for the client.
pub(super) struct Activity {
    idle_time: Duration,
    state: Mutex<State>,
}

struct State {
    working: usize,
    deadline: Instant,
}

/// While this guard exists, the client is waiting for the server, so the connection is not idle.
pub(super) struct ServerBusy(Arc<Activity>);

impl Activity {
    pub(super) fn new(first_request_by: Instant, idle_time: Duration) -> Arc<Self> {
        Arc::new(Self { idle_time, state: Mutex::new(State { working: 0, deadline: first_request_by }) })
    }

    pub(super) fn work(self: &Arc<Self>) -> ServerBusy {
        self.state.lock().working += 1;
        ServerBusy(Arc::clone(self))
    }

    /// Returns once the server has waited too long for a request, or for a reply to be read.
    pub(super) async fn timed_out(&self) {
        loop {
            let now = Instant::now();
            let deadline = match *self.state.lock() {
                State { working: 0, deadline } if deadline <= now => return,
                State { working: 0, deadline } => deadline.min(now + self.idle_time),
                _ => now + self.idle_time,
            };
            tokio::time::sleep_until(deadline).await;
        }
    }
}

impl Drop for ServerBusy {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        *state = State { working: state.working - 1, deadline: Instant::now() + self.0.idle_time };
    }
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the body stalled for longer than limits.receive_time, which is {0:?}")]
pub struct TooSlow(Duration);

impl TooSlow {
    /// Looks for this error among the causes of another.
    pub fn find_in(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref().copied())
    }
}

/// A request's body, which fails when it stalls or trickles.
pub(super) struct RequestBody {
    body: Incoming,
    receive_time: Duration,
    deadline: Instant,
    /// The timer is made only when the body has to be waited for.
    timer: Option<Pin<Box<Sleep>>>,
}

impl RequestBody {
    pub(super) fn new(body: Incoming, receive_time: Duration) -> Self {
        Self { body, receive_time, deadline: Instant::now() + receive_time, timer: None }
    }
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, receive_time, deadline, timer } = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(context) {
            if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
                let earned = Duration::from_secs(data.len() as u64) / MIN_BYTES_PER_SECOND;
                *deadline = (*deadline + earned).min(Instant::now() + *receive_time);
            }
            return Poll::Ready(frame.map(|frame| frame.map_err(BoxError::from)));
        }
        let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(*deadline)));
        timer.as_mut().reset(*deadline);
        ready!(timer.as_mut().poll(context));
        Poll::Ready(Some(Err(TooSlow(*receive_time).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A reply's body. A stream that waits for its next event is the server's turn; a chunk that waits to be
/// read is the client's.
pub(super) struct ReplyBody {
    body: Body,
    rest: Bytes,
    activity: Arc<Activity>,
    working: Option<ServerBusy>,
}

impl ReplyBody {
    pub(super) fn new(body: Body, working: &ServerBusy) -> Self {
        Self { body, rest: Bytes::new(), activity: Arc::clone(&working.0), working: None }
    }
}

impl HttpBody for ReplyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, rest, activity, working } = self.get_mut();
        working.get_or_insert_with(|| activity.work());
        let frame = if rest.is_empty() {
            ready!(Pin::new(body).poll_frame(context))
        } else {
            Some(Ok(Frame::data(std::mem::take(rest))))
        };
        *working = None;
        let first_chunk = |mut data: Bytes| {
            *rest = data.split_off(data.len().min(CHUNK_BYTES));
            data
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(first_chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|bytes| SizeHint::with_exact(bytes + self.rest.len() as u64)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_stream_that_waits_for_events_is_not_idle_but_one_that_is_not_read_is() {
        let activity = Activity::new(Instant::now(), Duration::from_millis(1));
        let (events, mut source) = tokio::sync::mpsc::unbounded_channel::<Result<&str, BoxError>>();
        let stream = futures_util::stream::poll_fn(move |context| source.poll_recv(context));
        let mut reply = ReplyBody::new(Body::from_stream(stream), &activity.work());
        let a_while = Duration::from_millis(20);

        assert!(timeout(a_while, reply.frame()).await.is_err());
        assert!(timeout(a_while, activity.timed_out()).await.is_err());

        events.send(Ok("event")).unwrap();
        reply.frame().await.unwrap().unwrap();
        timeout(Duration::from_secs(60), activity.timed_out()).await.unwrap();
    }
}
