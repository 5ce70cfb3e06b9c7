//! The ports of a server, each with its gate.

use std::sync::Arc;

use axum::Router;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spanbook_api::{Api, ErrorPage, Gate, Tokens};
use spanbook_collector::{Listener, Reach, Tls};
use spanbook_schema::Error;
use tokio_util::sync::CancellationToken;

use crate::{
    config::Config,
    data_folder::{LocalPort, ServerNote},
};

pub(crate) struct Ports {
    http: Listener,
    grpc: Listener,
    /// The port for local commands, with its key. It is opened only if tokens or TLS guard the HTTP port.
    local: Option<(Listener, String)>,
    credentials: Credentials,
}

/// The tokens and the certificate, which can change while the ports serve.
#[derive(Clone)]
pub(crate) struct Credentials {
    tokens: Tokens,
    tls: Option<Tls>,
}

impl Credentials {
    /// Changes both, or neither.
    pub(crate) fn replace(&self, config: &Config) -> Result<(), Error> {
        // The port for local commands and the rule for Host depend on this.
        if self.tokens.admits_everyone() && !config.tokens.is_empty() {
            return Err(Error::bad_request(
                "the first token needs a restart, and until then the server is open to all",
            ));
        }
        match (&self.tls, config.server.load_tls()?) {
            (Some(current), Some(new)) => current.replace_with(&new),
            (None, None) => {}
            _ => return Err(Error::bad_request("turning TLS on or off needs a restart")),
        }
        self.tokens.replace(&config.tokens);
        Ok(())
    }
}

impl Ports {
    pub(crate) async fn bind(config: &Config) -> Result<Self, Error> {
        let (server, has_tokens) = (&config.server, !config.tokens.is_empty());
        let reach = reach(config);
        let tls = server.load_tls()?;
        let has_tls = tls.is_some();
        let http = Listener::bind(&server.http, "--http", reach, tls.clone()).await?;
        let grpc = Listener::bind(&server.grpc, "--grpc", reach, tls.clone()).await?;
        for address in [http.address(), grpc.address()].iter().filter(|address| !address.ip().is_loopback()) {
            if !has_tokens {
                tracing::warn!("{address} is open to whoever reaches it, since there are no tokens");
            } else if !has_tls {
                tracing::warn!("tokens travel to {address} in the clear, unless a proxy adds TLS");
            }
        }
        let local = if has_tokens || has_tls {
            Some((Listener::bind("127.0.0.1:0", "--http", Reach::Loopback, None).await?, new_key()?))
        } else {
            None
        };
        allow_open_files(config.limits.connections);
        Ok(Self { http, grpc, local, credentials: Credentials { tokens: Tokens::new(&config.tokens), tls } })
    }

    pub(crate) fn credentials(&self) -> Credentials {
        self.credentials.clone()
    }

    pub(crate) fn note(&self) -> ServerNote {
        ServerNote {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            http: self.http.address(),
            grpc: self.grpc.address(),
            tls: self.credentials.tls.is_some(),
            demo: false,
            local: self
                .local
                .as_ref()
                .map(|(port, key)| LocalPort { http: port.address(), key: key.clone() }),
        }
    }

    /// Serves until `stop`. `others` are the routes of MCP and the web UI.
    pub(crate) async fn serve(
        self,
        api: &Arc<Api>,
        others: Router,
        error_page: ErrorPage,
        config: &Config,
        stop: &CancellationToken,
    ) {
        let serve = |port: Listener, routes| port.serve(routes, &config.limits, stop.clone());
        let (http_gate, grpc_gate) =
            Gate::pair(&config.server, self.credentials.tokens, self.http.address(), error_page);
        let local = async {
            if let Some((port, key)) = self.local {
                serve(port, api.http_routes(Router::new(), Gate::local(&key), stop.clone())).await;
            }
        };
        tokio::join!(
            serve(self.http, api.http_routes(others, http_gate, stop.clone())),
            serve(self.grpc, api.grpc_routes(grpc_gate)),
            local
        );
    }
}

pub(crate) fn reach(config: &Config) -> Reach {
    if config.tokens.is_empty() && !config.server.allow_unauthenticated {
        Reach::Loopback
    } else {
        Reach::Anywhere
    }
}

fn new_key() -> Result<String, Error> {
    let mut key = [0; 32];
    getrandom::fill(&mut key)
        .map_err(|error| Error::unavailable(format!("cannot make a random key: {error}")))?;
    Ok(const_hex::encode(key))
}

/// The usual soft limit of 1,024 would let connections take the descriptors that the store needs.
fn allow_open_files(connections_per_port: usize) {
    let wanted = 3 * connections_per_port as u64 + 1024;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < wanted) {
        let current = Some(maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
