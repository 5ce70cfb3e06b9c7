//! A real ClickHouse, on one server or on several shards. `benches/clickhouse_server.py --install` provides it.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Folder, TestServer, eventually};

pub(crate) const PASSWORD: &str = "test";

pub(crate) struct ClickHouse {
    shards: Vec<Shard>,
    /// Whether the servers are replicas of one shard, from their next start.
    pub(crate) are_replicas: bool,
    /// Further users, each with its grants.
    users: Vec<(String, Vec<String>)>,
    folder: TempDir,
    http: reqwest::Client,
}

struct Shard {
    http_port: u16,
    tcp_port: u16,
    process: Option<Child>,
}

/// Below the ports that the system hands out, so that none is taken while its server is down.
fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl ClickHouse {
    pub(crate) async fn start(shards: usize) -> Self {
        Self::with_users(shards, Vec::new()).await
    }

    pub(crate) async fn with_users(shards: usize, users: Vec<(String, Vec<String>)>) -> Self {
        let shard = |_| Shard { http_port: free_port(), tcp_port: free_port(), process: None };
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let (shards, folder) = ((0..shards).map(shard).collect(), TempDir::new().unwrap());
        let mut clickhouse = Self { shards, are_replicas: false, users, folder, http };
        clickhouse.revive().await;
        clickhouse
    }

    /// SIGKILL, for the last shard.
    pub(crate) async fn kill(&mut self) {
        self.shards.last_mut().unwrap().process.take().unwrap().kill().await.unwrap();
    }

    pub(crate) async fn restart(&mut self) {
        for shard in &mut self.shards {
            shard.process.take().unwrap().kill().await.unwrap();
        }
        self.revive().await;
    }

    /// Starts each shard that does not run.
    pub(crate) async fn revive(&mut self) {
        let project = Path::new(env!("CARGO_MANIFEST_DIR"));
        let all: Vec<String> = self.shards.iter().map(|shard| shard.tcp_port.to_string()).collect();
        let all = if self.are_replicas { vec![all.join(",")] } else { all };
        let log_path = self.folder.path().join("log");
        for shard in self.shards.iter_mut().filter(|shard| shard.process.is_none()) {
            let log = File::options().create(true).append(true).open(&log_path).unwrap();
            let [http, tcp] = [shard.http_port, shard.tcp_port].map(|port| port.to_string());
            let mut command = Command::new(project.join("target/clickhouse/bin/python"));
            command.arg(project.join("benches/clickhouse_server.py")).arg(self.folder.path().join(&http));
            command.args(["--http", &http, "--tcp", &tcp, "--shards"]).args(&all);
            for (name, grants) in &self.users {
                command.args(["--user", name]).args(grants);
            }
            let started = command.stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true).spawn();
            shard.process = Some(started.expect("run `benches/clickhouse_server.py --install` first"));
        }
        for Shard { http_port, process, .. } in &mut self.shards {
            eventually("ClickHouse answers", async || {
                let has_exited = process.as_mut().unwrap().try_wait().unwrap().is_some();
                assert!(!has_exited, "it exited: {}", fs::read_to_string(&log_path).unwrap());
                self.http.get(format!("http://127.0.0.1:{http_port}/ping")).send().await.is_ok()
            })
            .await;
        }
    }

    pub(crate) fn url(&self, shard: usize) -> String {
        format!("http://writer:{PASSWORD}@127.0.0.1:{}/agents", self.shards[shard].http_port)
    }

    fn cluster_keys(&self) -> String {
        let nodes: Vec<String> = (0..self.shards.len()).map(|shard| self.url(shard)).collect();
        if nodes.len() > 1 { format!("cluster = 'test'\nnodes = {nodes:?}\n") } else { String::new() }
    }

    /// The `[[upstream]]` table of a collector.
    pub(crate) fn upstream(&self) -> String {
        let (url, cluster) = (self.url(0), self.cluster_keys());
        format!("[[upstream]]\nname = 'warehouse'\nprotocol = 'clickhouse'\nendpoint = '{url}'\n{cluster}")
    }

    /// The `[query]` table of a reading node.
    pub(crate) fn query(&self) -> String {
        format!("[query]\nclickhouse = '{}'\n{}", self.url(0), self.cluster_keys())
    }

    pub(crate) async fn collector(&self) -> TestServer {
        Folder::with_config(&self.upstream()).serve(&[]).await
    }

    pub(crate) async fn reading_node(&self) -> TestServer {
        self.reading_node_with("").await
    }

    /// Once this returns, the tables are made.
    pub(crate) async fn reading_node_with(&self, config: &str) -> TestServer {
        let server = Folder::with_config(&(self.query() + config)).serve(&[]).await;
        caught_up(&server).await;
        server
    }

    /// Another reading node, once every node of `others` has made room for it.
    pub(crate) async fn further_node(&self, others: &[&TestServer], config: &str) -> TestServer {
        let node = self.reading_node_with(&format!("audit_node = '{}'\n{config}", others[0].url)).await;
        let nodes = [others, &[&node]].concat();
        for node in &nodes {
            let is_fair = async || slices(node).await.abs_diff(32 / nodes.len() as u64) <= 1;
            eventually("the slices are divided", is_fair).await;
        }
        node
    }

    /// Inserts a file in the Native format, compressed with zstd.
    pub(crate) async fn insert(&self, table: &str, file: &Path) {
        let url = format!(
            "http://127.0.0.1:{}/?query=INSERT INTO agents.{table} FORMAT Native",
            self.shards[0].http_port
        );
        let request = self.http.post(url).header("content-encoding", "zstd").body(fs::read(file).unwrap());
        let response = request.send().await.unwrap();
        assert!(response.status().is_success(), "{table}: {:?}", response.text().await);
    }

    /// The rows as arrays, straight from the first shard. Tables need the `agents.` in front.
    pub(crate) async fn sql(&self, statement: &str) -> Value {
        let url = format!("http://127.0.0.1:{}/?default_format=JSONCompactEachRow", self.shards[0].http_port);
        let response = self.http.post(url).body(statement.to_owned()).send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{statement}: {text}");
        text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.folder.path().to_owned()
    }
}

/// Waits until a server's upstreams have all that it acknowledged.
pub(crate) async fn delivered(server: &TestServer) {
    eventually("all is delivered", async || server.value("SELECT sum(pending) FROM deliveries").await == 0)
        .await;
}

/// Waits until a reading node has caught up, which on a busy machine can take longer than one query waits.
pub(crate) async fn caught_up(server: &TestServer) {
    let query = json!({ "query": "SELECT 1" });
    eventually("it catches up", async || server.post_json("/api/v1/sql", &query).await.0 == 200).await;
}

/// How many slices a reading node analyses.
pub(crate) async fn slices(node: &TestServer) -> u64 {
    node.get("/api/v1/status").await.1["analysis"]["slices"].as_u64().unwrap()
}
