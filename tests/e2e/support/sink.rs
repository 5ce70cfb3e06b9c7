//! An OTLP/HTTP upstream that takes everything and remembers it.

use std::{
    io::Read,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path},
    routing::post,
};
use prost::Message;
use spanbook_otlp::{Request, Signal};
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Sink {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Sink {
    pub(crate) async fn start() -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let received = Arc::clone(&requests);
        let take = async move |Path(signal): Path<Signal>, gzipped: Bytes| {
            let mut body = Vec::new();
            flate2::read::GzDecoder::new(&gzipped[..]).read_to_end(&mut body).unwrap();
            // Plain prost, which refuses the invalid text that spanbook's own decoding would repair.
            received.lock().unwrap().push(match signal {
                Signal::Traces => Request::Traces(Message::decode(&body[..]).unwrap()),
                Signal::Logs => Request::Logs(Message::decode(&body[..]).unwrap()),
                Signal::Metrics => Request::Metrics(Message::decode(&body[..]).unwrap()),
            });
        };
        let router = Router::new().route("/v1/{signal}", post(take)).layer(DefaultBodyLimit::disable());
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let server = tokio::spawn(axum::serve(socket, router).into_future());
        Self { url, requests, _server: AbortOnDropHandle::new(server) }
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl super::TestServer {
    /// Waits until every upstream has taken all that was sent.
    pub(crate) async fn delivered(&self) {
        let pending = "SELECT sum(pending) FROM deliveries";
        super::eventually("all is forwarded", async || self.value(pending).await == 0).await;
    }
}
