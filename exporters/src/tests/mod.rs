//! The forwarder as a whole, between an outbox in memory and upstreams that misbehave.

mod following;
mod outbox;
mod wire;

use std::time::Duration;

use serde_json::Value;

use crate::UpstreamConfig;

/// Never through a proxy of the environment, so that tests stay on this machine.
fn config(mut table: Value) -> UpstreamConfig {
    table["name"] = "test".into();
    if table["protocol"] != "clickhouse" {
        table["proxy"] = "none".into();
    }
    table["signals"] = ["traces"].into();
    serde_json::from_value(table).unwrap()
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait).await.unwrap_or_else(|_| panic!("never: {what}"));
}
