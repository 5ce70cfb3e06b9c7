//! Sends statements to ClickHouse with a time limit, and turns its failures into errors that can be shown to
//! users.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use clickhouse::{Client, RowOwned, RowRead, error::Error as ClientError, query::Query};
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use spanbook_exporters::{Compression, Scrubber, Secret, UpstreamConfig};
use spanbook_schema::{Error, ErrorCode};
use url::{Host, Url};

use crate::{Result, block::Block};

const DEFAULT_DATABASE: &str = "spanbook";
/// An insert is sent in chunks of this size, because each chunk is compressed on an async thread.
const CHUNK_BYTES: usize = 1 << 20;

const SETTINGS: &[(&str, &str)] = &[
    // An insert returns once every shard has its rows.
    ("async_insert", "0"),
    ("distributed_foreground_insert", "1"),
    // Rows replace each other when they are read, so an insert need not look for repeats.
    ("insert_deduplicate", "0"),
    ("optimize_on_insert", "0"),
    // One batch can hold the records of many days.
    ("max_partitions_per_insert_block", "0"),
    // An answer never silently lacks a shard, and a subquery covers them all.
    ("skip_unavailable_shards", "0"),
    ("distributed_product_mode", "global"),
    ("max_query_size", "1000000000"),
    ("session_timezone", "UTC"),
    ("date_time_output_format", "iso"),
    ("output_format_json_quote_64bit_integers", "0"),
];

#[derive(Clone)]
pub(crate) struct Connection {
    client: Client,
    timeout: Duration,
    /// The host and port.
    pub(crate) address: String,
    pub(crate) database: String,
    pub(crate) cluster: Option<String>,
    /// The cluster's servers, where they are named one by one.
    pub(crate) nodes: Vec<Self>,
    scrubber: Arc<Scrubber>,
    /// Whether the tables were found in order, and nothing has failed since.
    pub(crate) is_checked: Arc<AtomicBool>,
    /// Whether the tables were ever found in order.
    pub(crate) was_checked: Arc<AtomicBool>,
    /// Whether the derived rows must be made anew, or are being made, so that no query may read them.
    pub(crate) needs_rebuild: Arc<AtomicBool>,
}

impl Connection {
    /// Reads the settings. Nothing is sent to ClickHouse yet.
    pub(crate) fn new(config: &UpstreamConfig) -> Result<Self> {
        let endpoint = config.endpoint.as_ref().ok_or_else(|| Error::bad_request("no endpoint is set"))?;
        let mut connection = Self::to_server(config, endpoint)?;
        for node in &config.nodes {
            let node = Self::to_server(config, node)?;
            if node.database != connection.database {
                let problem = format!("the node {} names another database than the endpoint", node.address);
                return Err(Error::bad_request(problem).with_hint("give each the same path"));
            }
            connection.nodes.push(node);
        }
        Ok(connection)
    }

    fn to_server(config: &UpstreamConfig, url: &Secret) -> Result<Self> {
        let url = Url::parse(url.expose().trim())
            .map_err(|error| Error::bad_request(format!("ClickHouse's address is not a URL: {error}")))?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let database = Some(url.path().trim_matches('/')).filter(|path| !path.is_empty());
        let database = database.unwrap_or(DEFAULT_DATABASE).to_owned();
        let mut client =
            client_for(&url)?.with_url(url.origin().ascii_serialization()).with_database(&database);
        if !url.username().is_empty() {
            client = client.with_user(decoded(url.username()));
        }
        if let Some(password) = url.password() {
            client = client.with_password(decoded(password));
        }
        if config.compression == Compression::None || is_loopback(&url) {
            client = client.with_compression(clickhouse::Compression::None);
        }
        for (name, value) in &config.headers {
            client = client.with_header(name, value.expose().trim());
        }
        let port = url.port_or_known_default().unwrap_or_default();
        let connection = Self {
            client,
            timeout: config.timeout(),
            address: format!("{}:{port}", url.host_str().unwrap_or_default()),
            database,
            cluster: config.cluster.clone(),
            nodes: Vec::new(),
            scrubber: Arc::new(Scrubber::new(config)),
            is_checked: Arc::default(),
            was_checked: Arc::default(),
            needs_rebuild: Arc::default(),
        };
        Ok(connection.with_settings(SETTINGS))
    }

    pub(crate) fn with_settings(mut self, settings: &[(&str, &str)]) -> Self {
        for (name, value) in settings {
            self.client.set_setting(*name, *value);
        }
        self
    }

    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Returns a connection for statements that must work while the database does not exist.
    pub(crate) fn outside_the_database(&self) -> Self {
        Self { client: self.client.clone().with_database("system"), ..self.clone() }
    }

    /// Returns the servers that a change to the tables must be sent to so that it reaches every shard, and
    /// the `ON CLUSTER` clause that it needs, if any.
    pub(crate) fn servers(&self) -> (&[Self], String) {
        match &self.cluster {
            Some(_) if !self.nodes.is_empty() => (&self.nodes, String::new()),
            Some(cluster) => {
                (std::slice::from_ref(self), format!("ON CLUSTER {}", crate::sql::text(cluster)))
            }
            None => (std::slice::from_ref(self), String::new()),
        }
    }

    pub(crate) fn query(&self, sql: &str) -> Query {
        self.client.query_raw(sql)
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        self.call(self.query(sql).execute()).await
    }

    /// Reads rows whose types are exactly those of `T`. This is the fast way.
    pub(crate) async fn fetch<T: RowOwned + RowRead>(&self, sql: &str) -> Result<Vec<T>> {
        self.call(self.query(sql).fetch_all()).await
    }

    /// Returns the value of a query that always gives one row.
    pub(crate) async fn value<T: RowOwned + RowRead>(&self, sql: &str) -> Result<T> {
        self.call(self.query(sql).fetch_one()).await
    }

    /// ClickHouse's clock in Unix microseconds. It is the one clock that all nodes share.
    pub(crate) async fn now_micros(&self) -> Result<u64> {
        self.value("SELECT toUInt64(toUnixTimestamp64Micro(now64(6)))").await
    }

    /// Reads each row into a type whose fields are named like the columns.
    pub(crate) async fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        let lines = self.call(async { self.query(sql).fetch_bytes("JSONEachRow")?.collect().await }).await?;
        let rows = serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>();
        rows.map_err(|error| self.unavailable(&format!("gave an unexpected row: {error}")))
    }

    pub(crate) async fn insert(&self, table: &str, block: Block) -> Result<()> {
        if block.rows == 0 {
            return Ok(());
        }
        let sql = format!("INSERT INTO {table} (`{}`) FORMAT Native", block.names.join("`, `"));
        let mut insert = self.client.insert_formatted_with(sql);
        self.call(async {
            for mut bytes in block.into_bytes() {
                while !bytes.is_empty() {
                    insert.send(bytes.split_to(bytes.len().min(CHUNK_BYTES))).await?;
                }
            }
            insert.end().await
        })
        .await
    }

    pub(crate) async fn call<T>(&self, request: impl Future<Output = Result<T, ClientError>>) -> Result<T> {
        self.call_or(request, |message| self.unavailable(&format!("failed: {message}"))).await
    }

    /// Runs `request` within the time limit. If ClickHouse refuses it, `refused` makes the error from
    /// ClickHouse's message. Outages, missing rights and exceeded limits have errors of their own.
    pub(crate) async fn call_or<T>(
        &self,
        request: impl Future<Output = Result<T, ClientError>>,
        refused: impl FnOnce(&str) -> Error,
    ) -> Result<T> {
        let outcome = tokio::time::timeout(self.timeout, request).await;
        outcome.unwrap_or(Err(ClientError::TimedOut)).map_err(|error| {
            let error = self.explain(&error, refused);
            self.is_checked.fetch_and(error.code != ErrorCode::Unavailable, Ordering::Relaxed);
            error
        })
    }

    fn explain(&self, error: &ClientError, refused: impl FnOnce(&str) -> Error) -> Error {
        let down = |cause: &str| {
            self.unavailable(&format!("is unavailable: {cause}"))
                .with_hint("check that it runs, and that this is its HTTP port")
        };
        let ClientError::BadResponse(reply) = error else {
            return down(&spanbook_schema::root_cause(error));
        };
        let Some((name, message)) = parse_exception(reply) else { return down(reply) };
        let is_bounded = self.client.get_setting("readonly").is_some();
        match name {
            "TIMEOUT_EXCEEDED" | "TOO_SLOW" if is_bounded => {
                Error::new(ErrorCode::TimedOut, self.scrubber.scrub(message))
                    .with_hint("narrow the query by start_time, or raise limits.query_time")
            }
            "MEMORY_LIMIT_EXCEEDED" if is_bounded => {
                Error::new(ErrorCode::OutOfMemory, self.scrubber.scrub(message))
                    .with_hint("select fewer rows or columns, or raise limits.query_memory")
            }
            "AUTHENTICATION_FAILED" | "REQUIRED_PASSWORD" => {
                self.unavailable("refuses the login").with_hint("check the user and the password in its URL")
            }
            "ACCESS_DENIED" if !is_bounded => self
                .unavailable(&format!("refuses the user: {message}"))
                .with_hint("give it that grant; `spanbook doctor` lists all that it lacks"),
            "READONLY" if !is_bounded => self
                .unavailable(&format!("refuses the user: {message}"))
                .with_hint("every server needs a user who may create tables and write, the reading node too"),
            "ALL_CONNECTION_TRIES_FAILED"
            | "NETWORK_ERROR"
            | "SOCKET_TIMEOUT"
            | "ATTEMPT_TO_READ_AFTER_EOF"
            | "TOO_MANY_SIMULTANEOUS_QUERIES" => down(message),
            "NO_ELEMENTS_IN_CONFIG" | "NO_ZOOKEEPER" => self
                .unavailable(&format!("cannot run ON CLUSTER: {message}"))
                .with_hint("without a Keeper, list the URL of each server in `nodes`"),
            _ => refused(message),
        }
    }

    pub(crate) fn unavailable(&self, what: &str) -> Error {
        Error::unavailable(format!("ClickHouse at {} {}", self.address, self.scrubber.scrub(what)))
    }
}

/// Returns the name and the message of an exception such as
/// `Code: 60. DB::Exception: Unknown table. (UNKNOWN_TABLE) (version 26.1)`.
fn parse_exception(reply: &str) -> Option<(&str, &str)> {
    let (_, message) = reply.split_once("Code: ")?.1.split_once("Exception: ")?;
    let message = message.rsplit_once(" (version ").map_or(message, |(before, _)| before);
    let (message, name) = message.rsplit_once(" (").unwrap_or((message, ""));
    Some((name.trim_end_matches(')'), message))
}

fn client_for(url: &Url) -> Result<Client> {
    if url.scheme() == "http" {
        // Old servers close an idle connection after 3 seconds, so it is dropped here before that.
        let idle = Duration::from_secs(2);
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        return Ok(Client::with_http_client(builder.pool_idle_timeout(idle).build_http()));
    }
    // The client panics where the system has no certificates.
    std::panic::catch_unwind(Client::default).map_err(|_| {
        Error::bad_request("there are no root certificates to check ClickHouse's certificate against")
            .with_hint("install the system's certificates, or name a PEM file in SSL_CERT_FILE")
    })
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
