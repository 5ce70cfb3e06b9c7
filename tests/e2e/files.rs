//! `import`, `export` and `validate`, on files as people save them.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::{
    Folder, TestServer,
    corpus::captures,
    otlp::{self, chat, span, trace_id, traces},
};

fn two_requests() -> [Value; 2] {
    let log = json!({ "traceId": trace_id(1), "body": { "stringValue": "grüße 🦀" } });
    [traces([chat(1, 1, 0, json!({})), span(2, 1, 0, "other", json!({}))]), otlp::logs([log])]
}

#[tokio::test]
async fn however_a_file_was_saved_it_holds_the_same_records() {
    let [first, second] = two_requests();
    let lines = format!("{first}\n{second}\n");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(lines.as_bytes()).unwrap();
    let server = TestServer::start().await;
    server.folder.write("clean", &lines);
    let imported = server.folder.run(&["import", "clean"]).await.ok();
    assert_eq!(imported.stdout, "Imported 2 spans, 1 log record and 0 data points.\n");

    for (index, content) in [
        format!("\u{feff}\r\n{first}\r\n\r\n  \r\n{second}").into_bytes(),
        format!("{first:#}\n{second:#}").into_bytes(),
        format!("{:#}", json!([first, second])).into_bytes(),
        utf16(&format!("\u{feff}{lines}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{lines}"), u16::to_be_bytes),
        utf16(&lines, u16::to_le_bytes),
        utf16(&lines, u16::to_be_bytes),
        utf16(&format!("\u{feff}{first}\r\n\u{feff}{second}\r\n"), u16::to_le_bytes),
        gzip.finish().unwrap(),
        zstd::encode_all(lines.as_bytes(), 1).unwrap(),
    ]
    .iter()
    .enumerate()
    {
        server.folder.write("saved.txt", content);
        let report = server.folder.run(&["import", "saved.txt", "--json"]).await.ok().json();
        assert_eq!(
            (&report["spans"], &report["log_records"], &report["duplicates"]),
            (&json!(0), &json!(0), &json!(3)),
            "{index}"
        );
    }
}

#[tokio::test]
async fn every_capture_imports_under_a_name_that_says_nothing() {
    let folder = Folder::new();
    let bodies: Vec<_> = captures().into_iter().flat_map(|capture| capture.bodies).collect();
    let names: Vec<String> = (0..bodies.len()).map(|index| index.to_string()).collect();
    names.iter().zip(&bodies).for_each(|(name, body)| folder.write(name, &body.bytes));
    folder.run(&[&["import"], &names.iter().map(String::as_str).collect::<Vec<_>>()[..]].concat()).await.ok();
    let exported = otlp::from_json_lines(&folder.run(&["export"]).await.ok().stdout);
    assert!(otlp::records(exported) == otlp::records(bodies.iter().map(|body| body.request())));
}

#[tokio::test]
async fn a_damaged_file_names_the_line_and_says_what_was_imported() {
    let (folder, [first, second]) = (Folder::new(), two_requests());
    folder
        .write("run.jsonl", format!("{first}\n\n{}\n{{\"hello\": 1}}\n{second}\n", &first.to_string()[..90]));
    folder.write("cut.pb", &otlp::protobuf(&first)[..50]);
    let ran = folder.run(&["import", "run.jsonl", "cut.pb", "absent"]).await;
    ran.fails_with(
        2,
        &[
            "run.jsonl: line 3: the JSON is cut off",
            "line 4: not OTLP",
            "cut.pb: neither",
            "cannot read absent",
        ],
    );
    assert_eq!(ran.stdout, "Imported 2 spans, 1 log record and 0 data points.\n");
}

#[tokio::test]
async fn an_empty_file_from_powershell_is_not_damaged() {
    let folder = Folder::new();
    folder.write("empty.json", b"\xff\xfe");
    let imported = folder.run(&["import", "empty.json"]).await.ok();
    assert_eq!(imported.stdout, "Imported 0 spans, 0 log records and 0 data points.\n");
}

#[tokio::test]
async fn a_filtered_export_has_the_matching_traces_with_their_logs() {
    let server = TestServer::start().await;
    for request in two_requests() {
        server.send(&request).await;
    }
    let exported = server.folder.run(&["export", "--model", "gpt-4o"]).await.ok().stdout;
    let expected = [traces([chat(1, 1, 0, json!({}))]), two_requests()[1].clone()];
    assert_eq!(
        otlp::records(otlp::from_json_lines(&exported)),
        otlp::records(expected.iter().map(otlp::decode))
    );

    server.folder.run(&["export", "--operation", "other", "-o", "spans.parquet"]).await.ok();
    let read =
        format!("SELECT string_agg(name) FROM '{}'", server.folder.path().join("spans.parquet").display());
    let names: String =
        duckdb::Connection::open_in_memory().unwrap().query_row(&read, [], |row| row.get(0)).unwrap();
    assert_eq!(names, "other");
}

#[tokio::test]
async fn validate_needs_no_store_and_fails_on_a_violation_or_on_nothing() {
    let folder = Folder::new();
    folder.write("good.json", two_requests()[0].to_string());
    folder.write(
        "bad.json",
        traces([chat(1, 1, 0, json!({ "gen_ai.usage.input_tokens": "25", "gen_ai.usage.ouput_tokens": 1 }))])
            .to_string(),
    );
    folder.write("empty.json", "\n");

    let good = folder.run(&["validate", "good.json", "good.json", "--json"]).await.ok().json();
    assert_eq!(json!([good["valid"], good["spans"], good["findings"]]), json!([true, 2, []]));
    let bad = folder.run(&["validate", "bad.json"]).await;
    assert_eq!(bad.code, 1);
    assert!(
        bad.stdout.starts_with("wrong_type (violation, 1)")
            && bad.stdout.contains("gen_ai.usage.output_tokens"),
        "{bad:?}"
    );
    folder.run(&["validate", "empty.json"]).await.fails_with(2, &["no span"]);
    assert_eq!(std::fs::read_dir(folder.data()).unwrap().count(), 0);
}

#[tokio::test]
async fn import_cuts_a_file_to_the_size_that_the_server_takes() {
    let server = Folder::with_config("[limits]\nrequest_size = '10kB'").serve(&[]).await;
    server.folder.write("many", traces((1..=500).map(|id| span(id, 1, 0, "step", json!({})))).to_string());
    server.folder.run(&["import", "many"]).await.ok();
    assert_eq!(server.value("SELECT count(*) FROM spans").await, 500);
}

#[tokio::test]
async fn a_query_for_parquet_can_name_very_many_traces() {
    let server = TestServer::start().await;
    let ids: Vec<String> = (0..70_000).map(trace_id).collect();
    let query =
        format!("FROM spans WHERE trace_id IN (SELECT unnest(string_split('{}', ',')))", ids.join(","));
    let reply = server.post("/api/v1/sql/parquet").json(&json!({ "query": query })).send().await.unwrap();
    assert!(reply.bytes().await.unwrap().starts_with(b"PAR1"));
}
