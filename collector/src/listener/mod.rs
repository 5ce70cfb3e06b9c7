//! A port: accepting connections within limits, and finishing their requests on the way out.

mod connection;
mod pace;
mod tls;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use spanbook_schema::Error;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::connection::Connections;
pub use self::{pace::TooSlow, tls::Tls};
use crate::LimitsConfig;

/// How long requests that are under way get to finish.
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Up to this many connections past the limit are told why they are refused. Any more are just closed.
const REFUSALS_AT_ONCE: usize = 64;

/// Marks the requests of a connection past this limit, for the gate to refuse in their protocol.
#[derive(Clone, Copy)]
pub struct OverCapacity(pub usize);

/// Which addresses may be listened on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Loopback,
    Anywhere,
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
}

impl Listener {
    /// `flag` is the command-line flag that chooses the address.
    pub async fn bind(address: &str, flag: &str, reach: Reach, tls: Option<Tls>) -> Result<Self, Error> {
        let failed = |error: io::Error| {
            let hint = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    format!("stop the program that uses the port, or choose another with {flag}")
                }
                _ => format!("give {flag} an address of this machine and a port, such as 127.0.0.1:4318"),
            };
            Error::unavailable(format!("cannot listen on {address}: {error}")).with_hint(hint)
        };
        let candidates: Vec<SocketAddr> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
        if reach == Reach::Loopback
            && !candidates.iter().all(|address| address.ip().to_canonical().is_loopback())
        {
            return Err(Error::bad_request(format!(
                "refusing to listen on {address} without tokens: whoever reaches it could read every prompt"
            ))
            .with_hint(
                "add a [[token]] to the configuration, or pass --allow-unauthenticated if this is meant",
            ));
        }
        let socket = TcpListener::bind(&candidates[..]).await.map_err(failed)?;
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket, tls })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then answers the requests that are under way.
    pub async fn serve(self, router: Router, limits: &LimitsConfig, stop: CancellationToken) {
        let Self { socket, address, tls } = self;
        let LimitsConfig { receive_time, idle_time, connections: limit, .. } = *limits;
        let connections = Arc::new(Connections { router, tls, receive_time, idle_time, stop: stop.clone() });
        let [permits, refusal_permits] =
            [limit, REFUSALS_AT_ONCE].map(|count| Arc::new(Semaphore::new(count)));
        let tasks = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    // The process has most likely run out of file descriptors, which passes as connections
                    // close.
                    tracing::warn!("cannot accept a connection on {address}: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let permit = Arc::clone(&permits).try_acquire_owned();
            let over_capacity = permit.is_err().then_some(OverCapacity(limit));
            let Ok(permit) = permit.or_else(|_| Arc::clone(&refusal_permits).try_acquire_owned()) else {
                continue;
            };
            let connections = Arc::clone(&connections);
            tasks.spawn(async move {
                connections.serve(stream, over_capacity).await;
                drop(permit);
            });
        }
        drop(socket);
        tasks.close();
        let _ = tokio::time::timeout(DRAIN_TIME, tasks.wait()).await;
    }
}
