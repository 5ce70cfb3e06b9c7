//! A port: accepting connections, and finishing their requests on the way out.

use std::{io, net::SocketAddr, time::Duration};

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use spanbook_schema::Error;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// How long requests that are under way get to finish.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// `flag` is the command-line flag that chooses the address.
    pub async fn bind(address: &str, flag: &str) -> Result<Self, Error> {
        let bound = async {
            let socket = TcpListener::bind(address).await?;
            io::Result::Ok(Self { address: socket.local_addr()?, socket })
        };
        bound.await.map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    format!("stop the program that uses the port, or choose another with {flag}")
                }
                _ => format!("give {flag} an address of this machine and a port, such as 127.0.0.1:4318"),
            };
            Error::unavailable(format!("cannot listen on {address}: {error}")).with_hint(hint)
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then answers the requests that are under way.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http2().adaptive_window(true);
        let connections = GracefulShutdown::new();
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    let service = TowerToHyperService::new(router.clone());
                    let connection = builder.serve_connection(TokioIo::new(stream), service).into_owned();
                    tokio::spawn(connections.watch(connection));
                }
                Err(error) => {
                    // Most likely out of file descriptors, which passes as connections close.
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.socket);
        let _ = tokio::time::timeout(DRAIN, connections.shutdown()).await;
    }
}
