//! The web UI's pages that span many runs, whose statements no route of the API runs.

use crate::support::{TestServer, week::send_two_weeks};

on_both_stores!(pages_across_runs_show_the_planted_causes);

/// The page's text, without its markup.
async fn text_of(server: &TestServer, path: &str) -> String {
    let response = server.http.get(format!("{}{path}", server.url)).send().await.unwrap();
    let (status, html) = (response.status(), response.text().await.unwrap());
    let texts = html.split('<').filter_map(|tag| Some(tag.split_once('>')?.1));
    let text = texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    assert!(status == 200 && !text.contains("could not be checked"), "{path}: {status} {text}");
    text
}

async fn pages_across_runs_show_the_planted_causes(server: &TestServer) {
    send_two_weeks(server).await;
    let timeouts = server.value("SELECT problem_id FROM problems WHERE title LIKE '%timed out%'").await;
    let problem = format!("/problems/{}?start_time=all", timeouts.as_str().unwrap());
    for (path, words) in [
        ("/?start_time=all", &["shop 1.1 is worse than 1.0", "Traces 400", "1,200"][..]),
        ("/?start_time=all&version=1.1&environment=prod", &["Traces 200"]),
        ("/problems?start_time=all", &["timed out", "is locked"]),
        (&problem, &["timed out", "1.1", "user-0"]),
        ("/versions", &["1.1 is worse than 1.0", "It is 09:"]),
        ("/cost?start_time=7d", &["The use of the cache", "user-3", "lookup"]),
        ("/model-calls?version=1.1&order_by=cost&offset=50", &["Calls that match 600"]),
        ("/tool-calls?only=failed", &["Calls that match 33"]),
        ("/traces?version=1.0&offset=150", &["200", "Where is order"]),
        ("/find?q=shop", &["shop"]),
    ] {
        let text = text_of(server, path).await;
        words.iter().for_each(|word| assert!(text.contains(word), "{path} lacks {word:?}: {text}"));
    }
}
