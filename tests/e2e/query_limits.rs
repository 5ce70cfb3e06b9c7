//! What one query can do to the server and to other queries.

use serde_json::{Value, json};

use crate::support::{
    Folder, TestServer, eventually,
    otlp::{span, trace_id, traces},
};

async fn error_code(server: &TestServer, query: &str) -> Value {
    server.post_json("/api/v1/sql", &json!({ "query": query })).await.1["error"]["code"].take()
}

#[tokio::test]
async fn no_text_in_an_error_changes_the_health_of_the_store() {
    let server = TestServer::start().await;
    let faults = [
        "FATAL x",
        "FATAL Error: database has been invalidated",
        "IO Error: No space left on device",
        "Out of Memory",
        "Corrupt database file: computed checksum 1 does not match stored checksum 2 in block at location 12288",
    ];
    for (trace, fault) in (1..).zip(faults) {
        for start in [
            "",
            "Attempting to x\nError: ",
            "Attempting to execute an unsuccessful or closed query result\nError: ",
        ] {
            assert_eq!(
                error_code(&server, &format!("SELECT error('{start}{fault}')")).await,
                "bad_query",
                "{fault}"
            );
            assert_eq!(server.get("/healthz").await.0, 200, "{fault}");
        }
        server.send(&traces([span(trace, 1, 0, fault, json!({}))])).await;
        assert_eq!(
            error_code(&server, "SELECT error(name) FROM spans ORDER BY received_at DESC").await,
            "bad_query"
        );
    }
    assert!(!server.log().contains("ERROR") && !server.log().contains("open again"), "{}", server.log());
}

#[tokio::test]
async fn no_function_builds_values_past_the_memory_limit() {
    let server = Folder::with_config("[limits]\nquery_memory = \"48MiB\"").serve(&[]).await;
    let grown = (0..9).fold("'xxxxxxxxxx'".to_owned(), |text, _| format!("replace({text}, 'x', 'xxxxxxxx')"));
    for query in [
        "SELECT len(printf('%700000000d', 1))",
        "SELECT len(format('{:700000000}', 1))",
        &format!("SELECT len({grown})"),
        "SELECT len(system.main.repeat('x', 700000000))",
        "SELECT len(bitstring('1', 2000000000)::VARCHAR)",
        "SELECT max(len(printf('%1000000d', range))) FROM range(2048)",
        "SELECT len(list_transform(range(20000), lambda n: range(4000)))",
        "SELECT repeat('x', 10000000) FROM range(2048)",
        "SELECT len(list_transform(range(100000), lambda n: repeat('x', 10000 + n % 2)))",
    ] {
        assert_eq!(error_code(&server, query).await, "out_of_memory", "{query}");
    }
    // All of that was given back.
    assert_eq!(server.value("SELECT len(printf('%10000000d', 1))").await, 10_000_000);
    server.send(&traces([span(1, 1, 0, "after", json!({}))])).await;
    assert_eq!(server.get("/healthz").await.0, 200);
}

#[tokio::test]
async fn only_the_query_that_passes_the_memory_limit_is_stopped() {
    let server =
        Folder::with_config("[limits]\nquery_memory = \"48MiB\"\nquery_time = \"120s\"").serve(&[]).await;
    let is_over = std::cell::Cell::new(false);
    let light = async || {
        while !is_over.get() {
            assert_eq!(server.value("SELECT count(*) FROM range(30000000) WHERE range % 7 = 8").await, 0);
        }
    };
    let heavy = async {
        for _ in 0..3 {
            assert_eq!(
                error_code(&server, "SELECT list(range) FROM range(1000000000)").await,
                "out_of_memory"
            );
        }
        is_over.set(true);
    };
    tokio::join!(light(), light(), heavy);
}

#[tokio::test]
async fn users_queries_never_hold_up_the_built_in_reads() {
    let server = Folder::with_config("[limits]\nquery_time = \"120s\"").serve(&[]).await;
    server.send(&traces([span(1, 1, 0, "root", json!({}))])).await;
    let endless = (0..12)
        .map(|_| error_code(&server, "SELECT count(*) FROM range(1000000000000000) WHERE range % 7 = 8"));
    let reads = async {
        let is_queued = async || {
            let quick = error_code(&server, "SELECT 1");
            tokio::time::timeout(std::time::Duration::from_secs(1), quick).await.is_err()
        };
        eventually("users' SQL has to wait", is_queued).await;
        for path in [&format!("/api/v1/traces/{}", trace_id(1)), "/api/v1/traces", "/api/v1/overview"] {
            assert_eq!(server.get(path).await.0, 200, "{path}");
        }
        // These pages ask the views which services there are.
        for page in ["/", "/traces?service_name=none"] {
            assert_eq!(server.http.get(format!("{}{page}", server.url)).send().await.unwrap().status(), 200);
        }
    };
    tokio::select! {
        codes = futures_util::future::select_all(endless.map(Box::pin)) => panic!("a query ended first, with {}", codes.0),
        () = reads => {}
    }
}
