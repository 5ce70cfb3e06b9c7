//! Users' SQL: what it gives, and what it cannot do.

use serde_json::json;

use crate::support::{
    Folder, TestServer,
    otlp::{span, traces},
};

async fn server_with_a_span(folder: Folder) -> TestServer {
    let server = folder.serve(&[]).await;
    server.send(&traces([span(1, 1, 0, "=cmd|\u{1b}[31m你好", json!({ "k": "v" }))])).await;
    server
}

#[tokio::test]
async fn results_have_typed_columns_json_numbers_and_say_when_they_are_cut() {
    let server = server_with_a_span(Folder::new()).await;
    let query = "SELECT sum(1) AS sum, 1.25 AS decimal, 'nan'::DOUBLE AS nan, min(start_time) AS time, [1, NULL] AS list, \
        {a: 1} AS struct, any_value(attributes) AS json, min(start_time) < now() - INTERVAL 1 DAY AS old FROM spans;";
    let (_, reply) = server.post_json("/api/v1/sql", &json!({ "query": query })).await;
    assert_eq!(
        reply["rows"],
        json!([[1, 1.25, "NaN", "2025-06-15T15:06:40Z", [1, null], { "a": 1 }, { "k": "v" }, true]])
    );
    assert_eq!(reply["columns"][3], json!({ "name": "time", "type": "TIMESTAMP WITH TIME ZONE" }));
    assert_eq!(reply["columns"][6]["type"], "JSON");

    for (limit, truncated) in [(3, false), (2, true)] {
        let (_, reply) =
            server.post_json("/api/v1/sql", &json!({ "query": "FROM range(3)", "limit": limit })).await;
        assert_eq!(
            (reply["rows"].as_array().unwrap().len(), &reply["truncated"]),
            (limit, &json!(truncated))
        );
        assert_eq!(reply["hint"].is_string(), truncated);
    }
    for query in [
        "SHOW TABLES",
        "DESCRIBE spans",
        "SUMMARIZE traces",
        "EXPLAIN SELECT 1",
        "SELECT 'DROP; -- ' /* ; */ -- ;",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) FROM n",
        "SELECT repeat('-', 3), repeat([1], 2), lpad('1', 3, '0'), range(3), generate_series(1, 3), list_resize([1], 2)",
        "SELECT unnest(generate_series(now(), now() + INTERVAL 1 DAY, INTERVAL 1 HOUR))",
        "SELECT key FROM spans, json_each(attributes)",
        "SELECT column_name FROM information_schema.columns WHERE table_name = 'logs'",
        "SELECT 1 FROM spans WHERE attributes->>'k' = 'v' AND attributes->>'k' <> 'w'",
        "SELECT uuid(), INTERVAL 1 DAY, DATE '2026-01-01', 'x'::BLOB, MAP {1: 2}, 'a'::ENUM('a'), TIME '10:00', NULL",
    ] {
        assert!(!server.sql(query).await.as_array().unwrap().is_empty(), "{query}");
    }
    let (status, reply) = server.post_json("/api/v1/sql", &json!({ "sql": "SELECT 1" })).await;
    assert!(
        status == 400 && reply["error"]["message"].as_str().unwrap().contains("`query` or `limit`"),
        "{reply}"
    );
}

#[tokio::test]
async fn sql_can_only_read_the_views() {
    let server = server_with_a_span(Folder::new()).await;
    server.folder.write("private.csv", "secret\n1\n");
    let file = server.folder.data().join("spanbook.duckdb").display().to_string();
    for query in [
        "DELETE FROM store.raw_spans",
        "COMMIT; DELETE FROM store.raw_spans",
        "SELECT 1; SELECT 2",
        "",
        "WITH gone AS (DELETE FROM store.raw_spans RETURNING *) FROM gone",
        "EXPLAIN ANALYZE DELETE FROM store.raw_spans",
        "DROP VIEW spans",
        "CREATE TEMP TABLE t AS SELECT 1",
        "COPY spans TO 'out.csv'",
        "ATTACH 'other.duckdb'",
        "SET memory_limit = '1TB'",
        "PRAGMA database_list",
        "INSTALL httpfs",
        "CALL checkpoint()",
        "FROM checkpoint()",
        "SELECT (SELECT count(*) FROM system.main.\"FORCE_CHECKPOINT\"('store'))",
        "DESCRIBE FROM read_csv('private.csv')",
        "FROM 'private.csv'",
        "FROM query('FROM checkpoint()')",
        "FROM json_execute_serialized_sql(json_serialize_sql('SELECT 1'))",
        "SELECT write_log('x')",
        &format!("FROM read_blob('{file}')"),
        &format!("FROM read_text('{file}.wal')"),
    ] {
        for path in ["/api/v1/sql", "/api/v1/sql/parquet"] {
            let (status, reply) = server.post_json(path, &json!({ "query": query })).await;
            assert_eq!((status, &reply["error"]["code"]), (400, &json!("bad_query")), "{query}: {reply}");
        }
    }
    assert_eq!(server.value("SELECT count(*) FROM spans").await, 1);
}

#[tokio::test]
async fn a_query_past_its_limits_is_stopped_and_ingest_goes_on() {
    let server =
        server_with_a_span(Folder::with_config("[limits]\nquery_time = \"4s\"\nquery_memory = \"48MiB\""))
            .await;
    let code = async |query: &str| {
        server.post_json("/api/v1/sql", &json!({ "query": query })).await.1["error"]["code"].take()
    };
    let endless = code("SELECT count(*) FROM range(1000000000000000) WHERE range % 7 = 8");
    tokio::pin!(endless);
    let ingest = async {
        for trace in 2..12 {
            server.send(&traces([span(trace, 1, 0, "during", json!({}))])).await;
        }
    };
    tokio::select! {
        code = &mut endless => panic!("the query ended with {code} before ingest did"),
        () = ingest => assert_eq!(endless.await, "timed_out"),
    }
    for greedy in [
        "SELECT list(range) FROM range(1000000000)",
        "SELECT repeat('x', 2000000000)",
        "SELECT range(300000000)",
    ] {
        assert_eq!(code(greedy).await, "out_of_memory", "{greedy}");
    }
    assert_eq!(server.value("SELECT count(*) FROM traces").await, 11);
}

#[tokio::test]
async fn the_command_gives_the_same_with_and_without_a_server_in_every_format() {
    let server = server_with_a_span(Folder::new()).await;
    let query = "SELECT name, duration_ms AS ms, run_id AS ms FROM spans, (SELECT run_id FROM traces)";
    let outputs = async |folder: &Folder| {
        let mut outputs = Vec::new();
        for format in ["table", "json", "jsonl", "csv"] {
            outputs.push(folder.run(&["sql", query, "--format", format]).await.ok().stdout);
        }
        folder.run(&["sql", "FROM spans; -- all", "-o", "spans.parquet"]).await.ok();
        let read =
            format!("SELECT attributes->>'k' FROM '{}'", folder.path().join("spans.parquet").display());
        outputs.push(
            duckdb::Connection::open_in_memory().unwrap().query_row(&read, [], |row| row.get(0)).unwrap(),
        );
        outputs
    };
    let object = r#"{"name":"=cmd|\u001b[31m你好","ms":1000.0,"ms_1":null}"#;
    let expected = [
        "name                     ms    ms\n=cmd|\\u{1b}[31m你好  1000.0  NULL\n".to_owned(),
        format!("[{object}]\n"),
        format!("{object}\n"),
        "name,ms,ms\n'=cmd|\u{1b}[31m你好,1000.0,\n".to_owned(),
        "v".to_owned(),
    ];
    assert_eq!(outputs(&server.folder).await, expected);
    let remote = Folder::new().run(&["sql", query, "--json", "--url", &server.url]).await.ok();
    assert_eq!(remote.stdout, expected[1]);

    // Killed, so that its note still names a port.
    let folder = server.kill().await;
    assert_eq!(outputs(&folder).await, expected);
    folder.run(&["sql", "FROM span"]).await.fails_with(2, &["Did you mean", "hint:"]);
    assert!(folder.run(&["sql", "FROM range(3)", "--limit", "2"]).await.ok().stderr.contains("truncated"));
}

#[tokio::test]
async fn a_wrong_query_is_blamed_whatever_words_it_holds() {
    let server = server_with_a_span(Folder::new()).await;
    for words in ["FATAL", "invalidated", "Out of Memory"] {
        for query in
            [format!("SELECT nope FROM logs WHERE severity = '{words}'"), format!("SELECT '{words}'::INT")]
        {
            let (_, reply) = server.post_json("/api/v1/sql", &json!({ "query": query })).await;
            assert_eq!(reply["error"]["code"], "bad_query", "{query}: {reply}");
        }
    }
}
