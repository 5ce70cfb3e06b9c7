//! How commands reach the data: always through the HTTP API.
//!
//! With a server running, or `--url`, requests go over the network. Otherwise the store is opened and
//! the same routes are called in this process, so each operation is written once and behaves the same.

mod audit;
mod query;
mod session;
mod transport;

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Once},
    time::{Duration, Instant},
};

use spanbook_schema::Error;
use spanbook_store::StoreError;
use tokio::sync::Mutex;

use self::transport::Transport;
pub(crate) use self::{
    query::search_path,
    session::{Session, path_segment},
};
use crate::{
    cli::Global,
    config::{Config, ReadBy},
    data_folder::{self, DataFolder, LOCK_WAIT},
};

pub(crate) const JSON: &str = "application/json";
pub(crate) const TOKEN_VARIABLE: &str = "SPANBOOK_TOKEN";

/// How long a server that does not answer gets to let go of the data folder, as one does that is dying.
const EXIT_WAIT: Duration = Duration::from_secs(5);

/// A client holds nothing open. Each [`Session`] finds out anew whether a server runs.
#[derive(Clone)]
pub(crate) enum Client {
    Remote { url: String, token: Option<String> },
    Local { folder: DataFolder, config: Arc<Config>, store_lock: Arc<Mutex<()>> },
}

impl Client {
    pub(crate) fn new(global: &Global) -> Result<Self, Error> {
        if let Some(url) = &global.url {
            return Ok(Self::Remote {
                url: with_scheme(url),
                token: std::env::var(TOKEN_VARIABLE)
                    .ok()
                    .map(|token| token.trim().to_owned())
                    .filter(|token| !token.is_empty()),
            });
        }
        let folder = DataFolder::locate(global)?;
        Ok(Self::Local {
            config: Arc::new(folder.config(ReadBy::Command)?),
            folder,
            store_lock: Arc::default(),
        })
    }

    /// Keep a session for one operation only: it may hold the store, and so keep a server from starting.
    pub(crate) async fn connect(&self) -> Result<Session, Error> {
        // A demo's folder has no store to go on with once the demo stops.
        let has_own_store = matches!(self, Self::Local { folder, .. } if folder.has_store());
        Ok(Session::new(self.find_transport().await?, has_own_store.then(|| self.clone())))
    }

    async fn find_transport(&self) -> Result<Transport, Error> {
        let (folder, config, store_lock) = match self {
            Self::Remote { url, token } => return Transport::over_network(url, token.clone()),
            Self::Local { folder, config, store_lock } => (folder, config, store_lock),
        };
        if !folder.path().exists() {
            tracing::warn!("{} did not exist, so a new, empty store is made there", folder.path().display());
        }
        let deadline = Instant::now() + LOCK_WAIT;
        let mut silent_since = None;
        loop {
            if let Some(server) = folder.running_server() {
                if server.demo {
                    static WARNING: Once = Once::new();
                    WARNING.call_once(|| {
                        tracing::warn!("a demo answers here: its data is made up, and it keeps nothing")
                    });
                }
                let (address, key) = server
                    .local
                    .map_or((reachable(server.http), None), |local| (local.http, Some(local.key)));
                let transport = Transport::over_network(&format!("http://{address}"), key)?;
                // A process that was killed keeps its note and its port until the kernel has cleared it away.
                let Err(error) = transport.ping().await else { return Ok(transport) };
                if silent_since.get_or_insert_with(Instant::now).elapsed() > EXIT_WAIT {
                    return Err(error);
                }
                pause().await;
                continue;
            }
            // The file lock keeps other processes out, but not a second opening by this one.
            let store_guard = Arc::clone(store_lock).lock_owned().await;
            let (place, settings) = (folder.clone(), Arc::clone(config));
            let opening = tokio::task::spawn_blocking(move || {
                (place.open_store(&settings, Duration::ZERO), store_guard)
            });
            match opening.await.map_err(|error| Error::unavailable(error.to_string()))? {
                (Ok(store), store_guard) => {
                    let api = data_folder::api(store, config, config.role.without_a_server())?;
                    return Ok(Transport::in_process(api, store_guard).await);
                }
                (Err(StoreError::Locked { .. }), _) if Instant::now() < deadline => {}
                (Err(error), _) => return Err(error.into()),
            }
            pause().await;
        }
    }
}

/// The pause has a random length, so that commands that wait together do not all try again together.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(20..120))).await;
}

pub(crate) fn with_scheme(url: &str) -> String {
    if url.contains("://") { url.to_owned() } else { format!("http://{url}") }
}

/// A server that listens on every address is reached on loopback.
pub(crate) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
