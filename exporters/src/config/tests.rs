use serde_json::{Value, json};

use super::*;

fn config(table: Value) -> UpstreamConfig {
    serde_json::from_value(table).unwrap()
}

#[test]
fn a_url_decides_name_protocol_and_signals() {
    for (text, name, protocol, traces, signals) in [
        ("http://h:4318", "h:4318", "http/protobuf", "http://h:4318/v1/traces", 3),
        (" https://h/x/?k=1\n", "h:443", "http/protobuf", "https://h/x/v1/traces?k=1", 3),
        ("http://h/key/api/otlp/traces", "h:80", "http/protobuf", "http://h/key/api/otlp/traces", 1),
        ("http://[::1]:9/v1/traces/", "[::1]:9", "http/protobuf", "http://[::1]:9/v1/traces/", 1),
        ("http://h/mytraces", "h:80", "http/protobuf", "http://h/mytraces/v1/traces", 3),
        ("grpc://h", "h:4317", "grpc", "http://h:4317/", 3),
        ("grpc://h:80", "h:80", "grpc", "http://h/", 3),
        ("GRPCS://h", "h:443", "grpc", "https://h/", 3),
    ] {
        let config = UpstreamConfig::from_url(text).unwrap();
        assert_eq!((config.name().as_str(), config.protocol().name()), (name, protocol), "{text}");
        assert_eq!(config.url(Signal::Traces).unwrap().as_str(), traces);
        assert_eq!(config.signals().len(), signals, "{text}");
    }
}

#[test]
fn a_bad_url_is_refused_without_being_repeated() {
    for text in
        ["h:4318/hunter2", "ftp://h/hunter2", "http://u:hunter2@", "grpc://h/hunter2", "http://h:x/hunter2"]
    {
        let error = UpstreamConfig::from_url(text).unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn each_signal_has_its_own_file() {
    let paths = |endpoint: &str| {
        let config = config(json!({"protocol": "file", "endpoint": endpoint}));
        [Signal::Traces, Signal::Logs].map(|signal| config.path(signal).unwrap().display().to_string())
    };
    assert_eq!(paths("file:///a%20b"), ["/a b/traces.jsonl", "/a b/logs.jsonl"]);
    assert_eq!(paths("out.jsonl"), ["out.jsonl", "out.logs.jsonl"]);
}

#[test]
fn all_problems_come_at_once_with_their_keys() {
    let problems = validate(&[
        config(json!({"endpoint": "http://h:1/a", "headers": {"Key: hunter2": "", "k": "hunter2\nx"}})),
        config(json!({"traces_endpoint": "http://h:1/b", "signals": ["logs"], "max_files": 3})),
        config(json!({"timeout": "0s", "proxy": "hunter2", "tls_cert": "/no/such.pem"})),
        config(json!({"protocol": "clickhouse", "endpoint": "http://u:hunter2@h:8123/db"})),
    ]);
    let keys: Vec<&str> = problems.iter().map(|problem| problem.split_once(": ").unwrap().0).collect();
    assert_eq!(
        keys.join(" ").replace("upstream", ""),
        "[0].headers [0].headers.k [1].signals [1].max_files [1].name [2].endpoint [2].timeout [2].proxy \
         [2].tls_key [2].tls_cert"
    );
    assert!(!problems.concat().contains("hunter2"));
}

#[test]
fn a_wrong_key_or_type_says_what_is_valid() {
    for (table, expected) in [
        (json!({"endpont": "x"}), "`endpoint`"),
        (json!({"protocol": "http"}), "`http/protobuf`"),
        (json!({"timeout": 10}), "\"10s\""),
        (json!({"max_file_size": "big"}), "\"100MB\""),
        (json!({"headers": "key=hunter2"}), "a table of strings"),
    ] {
        let error = serde_json::from_value::<UpstreamConfig>(table).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}
