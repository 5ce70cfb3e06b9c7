//! Starting, stopping, and being told what is wrong.

use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::support::{Folder, Ran, TestServer, eventually, otlp};

#[tokio::test]
async fn start_up_says_how_to_send_and_either_signal_stops_it_cleanly() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = TestServer::start().await;
        let advice = format!("OTEL_EXPORTER_OTLP_ENDPOINT={}", server.url);
        eventually("it has printed how to send", async || server.log().contains(&advice)).await;
        assert!(server.log().contains(server.folder.data().to_str().unwrap()));
        assert!(server.signal(signal).await.success());
        assert!(!server.folder.data().join("server.json").exists());
        assert!(!server.folder.data().join("spanbook.duckdb.wal").exists());
    }
}

#[tokio::test]
async fn a_taken_port_and_an_unknown_flag_each_give_one_error_with_the_way_out() {
    let (server, other) = (TestServer::start().await, Folder::new());
    let taken =
        other.run(&["serve", "--http", "127.0.0.1:0", "--grpc", &server.url["http://".len()..]]).await;
    taken.fails_with(2, &["error: cannot listen", "hint:", "--grpc"]);
    assert_eq!(taken.stderr.lines().count(), 2);
    other.run(&["sql", "SELECT 1", "--nope"]).await.fails_with(2, &["--format, --json"]);
}

#[tokio::test]
async fn all_faults_of_a_configuration_are_told_at_once() {
    let folder = Folder::with_config(
        "\u{feff}[server]\r\nhtp = \"x\"\r\n\r\n[[upstream]]\r\nendpoint = \"http://127.0.0.1:1/${NOT_SET_ANYWHERE}\"\r\n[sever]\r\n",
    );
    let words = [
        "server: unknown field `htp`",
        "`http`",
        "upstream[0].endpoint",
        "NOT_SET_ANYWHERE",
        "sever: unknown key",
        "hint:",
    ];
    Ran::of(&mut folder.serve_command(&[])).await.fails_with(2, &words);

    folder.configure("[[token]]\nnmae = 'a'\n[[token]]\nname = 'b'\nsecret = 'short'\nscopes = ['read']");
    let ran = Ran::of(&mut folder.serve_command(&[])).await;
    ran.fails_with(2, &["token[0]: unknown field", "token[1].secret"]);
    assert!(!ran.stderr.contains("token[0].secret"), "{ran:?}");

    folder.configure("[[upstream]]\nprotocol = '${PROTOCOL}'\nendpoint = 'http://127.0.0.1:1/db'");
    let ran = Ran::of(folder.serve_command(&[]).env("PROTOCOL", "clickhouse")).await;
    ran.fails_with(2, &["upstream[0].protocol: write \"clickhouse\" out"]);

    folder.configure(
        "[[token]]\nname = 'a'\nsecret = '$A_LONG_NAME_OF_A_VARIABLE'\nscopes = ['read']\n\
         [[upstream]]\nprotocol = 'file'\nendpoint = '~/otlp'\n[retention]\nmax_age = 30\nkep = 'all'",
    );
    let words =
        ["token[0].secret: write a variable with braces", "starts with ~", "such as \"90s\"", "`kep`"];
    Ran::of(&mut folder.serve_command(&[])).await.fails_with(2, &words);

    folder.configure("\n[[upstream]]\nheaders = { key = \"top-secret }");
    let ran = folder.run(&["status"]).await;
    ran.fails_with(2, &["line 3"]);
    assert!(!ran.stderr.contains("top-secret"));
}

#[tokio::test]
async fn commands_and_a_server_wait_their_turn_for_the_store() {
    let folder = TestServer::start().await.stop().await;
    let holder = folder.duckdb();
    let release = async {
        let log = folder.path().join("server.log");
        eventually("the server waits", async || {
            std::fs::read_to_string(&log).unwrap().contains("waiting up to 30s")
        })
        .await;
        drop(holder);
    };
    let count = || folder.sql("SELECT count(*) AS n FROM spans");
    let (first, second, _server, ()) = tokio::join!(count(), count(), folder.serve(&[]), release);
    assert_eq!((&first[0]["n"], &second[0]["n"]), (&0.into(), &0.into()));
}

/// Stands in for a server in its last moment, which still holds its note and its port.
async fn dying_server(folder: &Folder) -> (std::fs::File, TcpListener) {
    let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = port.local_addr().unwrap();
    let note = json!({ "pid": std::process::id(), "version": "0.1.0", "http": address, "grpc": address });
    folder.write("data/server.json", note.to_string());
    let note = std::fs::File::open(folder.data().join("server.json")).unwrap();
    note.lock().unwrap();
    (note, port)
}

#[tokio::test]
async fn a_command_that_starts_as_the_server_dies_opens_the_store_itself() {
    let server = TestServer::start().await;
    server.send(&otlp::traces([otlp::span(1, 1, 0, "first", json!({}))])).await;
    let folder = server.kill().await;
    folder.write("more.json", otlp::traces([otlp::span(2, 1, 0, "second", json!({}))]).to_string());

    // The kernel still accepts connections for a process that was killed, and then resets them.
    for arguments in [&["import", "more.json"][..], &["status"], &["sql", "SELECT 1"]] {
        let (note, port) = dying_server(&folder).await;
        let die = async move {
            let _connection = port.accept().await.unwrap();
            drop((note, port));
        };
        tokio::join!(folder.run(arguments), die).0.ok();
    }

    // A server that was told to stop answers what it has begun, and then closes its port.
    let (note, port) = dying_server(&folder).await;
    let stop = async move {
        let (mut connection, _) = port.accept().await.unwrap();
        drop((note, port));
        assert!(connection.read(&mut [0; 4096]).await.unwrap() > 0);
        connection.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").await.unwrap();
    };
    let (count, ()) = tokio::join!(folder.sql("SELECT count(*) AS n FROM spans"), stop);
    assert_eq!(count, json!([{ "n": 2 }]));
}

#[tokio::test]
async fn a_server_that_holds_the_folder_but_never_answers_is_an_error() {
    let folder = Folder::new();
    let (_note, port) = dying_server(&folder).await;
    let hang_up = tokio::spawn(async move { while port.accept().await.is_ok() {} });
    folder.run(&["status"]).await.fails_with(2, &["cannot reach", "hint:"]);
    hang_up.abort();
}
