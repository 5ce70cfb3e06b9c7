//! An OTLP backend on loopback that misbehaves on request. One port takes HTTP and gRPC.

use std::{
    collections::BTreeSet,
    io::{self, Read},
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use axum::http::{HeaderMap, Request as HttpRequest, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use spanbook_otlp::{Batch, Encoding, Request, Signal, Span};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer,
        server::WebPkiClientVerifier,
    },
};

#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) is_grpc: bool,
    /// After decompression.
    pub(crate) body: Vec<u8>,
    /// `None` if the body is not OTLP.
    pub(crate) request: Option<Request>,
}

impl Received {
    pub(crate) fn spans(&self) -> Vec<Span> {
        let Some((Batch::Spans(records), _)) = self.request.clone().map(Batch::from_request) else {
            return Vec::new();
        };
        records.into_iter().map(|record| record.item).collect()
    }

    pub(crate) fn metric_names(&self) -> Vec<String> {
        let Some((Batch::Points(records), _)) = self.request.clone().map(Batch::from_request) else {
            return Vec::new();
        };
        records.iter().map(|record| record.item.metric().name.clone()).collect()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub(crate) enum Answer {
    /// Keeps the records, and says `"success"` as one real backend does.
    Take,
    /// An HTTP status, or the gRPC status that matches it, with these words.
    Refuse(u16, String),
    /// Closes the connection without a word.
    Reset,
    Hang,
}

pub(crate) fn refuse(status: u16) -> Answer {
    Answer::Refuse(status, "no".into())
}

type Rule = Box<dyn FnMut(&Received) -> Answer + Send>;

struct State {
    rule: Rule,
    taken: Vec<Received>,
}

pub(crate) struct Backend {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
    /// Holds the port while connections to it are refused.
    socket: Option<TcpSocket>,
    tls: Option<TlsAcceptor>,
    runtime: Background,
}

impl Backend {
    pub(crate) fn start(rule: impl FnMut(&Received) -> Answer + Send + 'static) -> Self {
        let mut backend = Self::down();
        backend.answer(rule);
        backend.come_up();
        backend
    }

    pub(crate) fn healthy() -> Self {
        Self::start(|_| Answer::Take)
    }

    pub(crate) fn down() -> Self {
        let socket = loopback_socket();
        let state = State { rule: Box::new(|_| Answer::Take), taken: Vec::new() };
        Self {
            address: socket.local_addr().unwrap(),
            state: Arc::new(Mutex::new(state)),
            socket: Some(socket),
            tls: None,
            runtime: Background::new(),
        }
    }

    /// Wants TLS and a client certificate. Writes `ca.pem`, `client.pem` and `client.key` to `folder`.
    pub(crate) fn with_tls(folder: &Path) -> Self {
        let certify = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let (server, client) = (certify("127.0.0.1"), certify("client"));
        std::fs::write(folder.join("ca.pem"), server.cert.pem()).unwrap();
        std::fs::write(folder.join("client.pem"), client.cert.pem()).unwrap();
        std::fs::write(folder.join("client.key"), client.signing_key.serialize_pem()).unwrap();
        let mut clients = RootCertStore::empty();
        clients.add(client.cert.der().clone()).unwrap();
        let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), Arc::clone(&provider));
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![server.cert.der().clone()], key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let mut backend = Self::down();
        backend.tls = Some(Arc::new(config).into());
        backend.come_up();
        backend
    }

    pub(crate) fn come_up(&mut self) {
        let (state, tls) = (Arc::clone(&self.state), self.tls.clone());
        self.runtime.accept(self.socket.take().unwrap(), move |stream| {
            let (state, tls) = (Arc::clone(&state), tls.clone());
            async move {
                match tls {
                    Some(tls) => serve(tls.accept(stream).await?, state).await,
                    None => serve(stream, state).await,
                }
            }
        });
    }

    pub(crate) fn answer(&self, rule: impl FnMut(&Received) -> Answer + Send + 'static) {
        self.state.lock().unwrap().rule = Box::new(rule);
    }

    pub(crate) fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.address)
    }

    pub(crate) fn taken(&self) -> Vec<Received> {
        self.state.lock().unwrap().taken.clone()
    }

    pub(crate) fn spans(&self) -> Vec<Span> {
        self.taken().iter().flat_map(Received::spans).collect()
    }

    pub(crate) fn span_names(&self) -> BTreeSet<String> {
        self.spans().into_iter().map(|span| span.name).collect()
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let service = service_fn(move |request| respond(request, Arc::clone(&state)));
    let builder = auto::Builder::new(TokioExecutor::new());
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

async fn respond(request: HttpRequest<Incoming>, state: Arc<Mutex<State>>) -> io::Result<Response<String>> {
    let received = receive(request).await?;
    let answer = (state.lock().unwrap().rule)(&received);
    let is_grpc = received.is_grpc;
    let (status, words) = match answer {
        Answer::Take => {
            state.lock().unwrap().taken.push(received);
            (200, "\"success\"".to_owned())
        }
        Answer::Refuse(status, words) => (status, words),
        Answer::Reset => return Err(io::ErrorKind::ConnectionReset.into()),
        Answer::Hang => {
            tokio::time::sleep(Duration::from_secs(600)).await;
            return Err(io::ErrorKind::TimedOut.into());
        }
    };
    if !is_grpc {
        return Ok(Response::builder().status(status).body(words).unwrap());
    }
    let code = match status {
        200 => tonic::Code::Ok,
        400 => tonic::Code::InvalidArgument,
        401 => tonic::Code::Unauthenticated,
        404 => tonic::Code::Unimplemented,
        413 => tonic::Code::ResourceExhausted,
        500 => tonic::Code::Internal,
        _ => tonic::Code::Unavailable,
    };
    Ok(tonic::Status::new(code, words).into_http())
}

async fn receive(request: HttpRequest<Incoming>) -> io::Result<Received> {
    let (head, body) = request.into_parts();
    let sent = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let has = |name: &str, value: &str| head.headers.get(name).is_some_and(|found| found == value);
    let is_grpc = has("content-type", "application/grpc");
    let mut body = sent[if is_grpc { 5 } else { 0 }..].to_vec();
    if has("content-encoding", "gzip") || has("grpc-encoding", "gzip") {
        let compressed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut body)?;
    }
    let path = head.uri.path().to_owned();
    let signal =
        Signal::ALL.into_iter().find(|signal| path.ends_with(signal.name()) || path == signal.grpc_path());
    let encoding = if has("content-type", "application/json") { Encoding::Json } else { Encoding::Protobuf };
    let request = signal.and_then(|signal| Request::decode(signal, encoding, &body).ok());
    Ok(Received { path, headers: head.headers, is_grpc, body, request })
}

/// A forward proxy that wants `user:pass`, and leads to one backend whatever host is asked for.
pub(crate) struct Proxy {
    address: SocketAddr,
    target: Arc<OnceLock<SocketAddr>>,
    _runtime: Background,
}

impl Proxy {
    pub(crate) fn to(backend: &Backend) -> Self {
        let proxy = Self::unaimed();
        proxy.aim_at(backend.address);
        proxy
    }

    pub(crate) fn unaimed() -> Self {
        let (socket, runtime, target) = (loopback_socket(), Background::new(), Arc::new(OnceLock::new()));
        let (address, aimed) = (socket.local_addr().unwrap(), Arc::clone(&target));
        runtime.accept(socket, move |client| relay(client, aimed.get().copied()));
        Self { address, target, _runtime: runtime }
    }

    pub(crate) fn aim_at(&self, target: SocketAddr) {
        self.target.set(target).unwrap();
    }

    pub(crate) fn url(&self) -> String {
        format!("http://user:pass@{}", self.address)
    }
}

async fn relay(client: TcpStream, target: Option<SocketAddr>) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    if !head.contains("Basic dXNlcjpwYXNz") {
        return client.write_all(b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n").await;
    }
    let mut server = TcpStream::connect(target.ok_or(io::ErrorKind::NotConnected)?).await?;
    if head.starts_with("CONNECT ") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

fn loopback_socket() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// A runtime of its own, so that a server answers while the test blocks.
struct Background(Option<Runtime>);

impl Background {
    fn new() -> Self {
        Self(Some(
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
        ))
    }

    fn accept<F>(&self, socket: TcpSocket, connected: impl Fn(TcpStream) -> F + Send + 'static)
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let runtime = self.0.as_ref().unwrap();
        let _entered = runtime.enter();
        let listener: TcpListener = socket.listen(128).unwrap();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(connected(stream));
            }
        });
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}
