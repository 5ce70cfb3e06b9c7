//! A failure is shown over MCP, in the web UI and in the terminal, in one run and in a comparison of two.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::planted::{Run, exchange, message, trace_id};
use crate::support::{
    TestServer,
    mcp::{Era, Mcp},
    otlp::span_id,
};

const ROOT: u64 = 1;

async fn serve(runs: impl IntoIterator<Item = Run>) -> (TestServer, Mcp) {
    let server = TestServer::start().await;
    for run in runs {
        server.send(&run.of("test")).await;
    }
    let mcp = Mcp::over_http(&server, Era::Stateless).await;
    (server, mcp)
}

async fn html(server: &TestServer, path: &str) -> String {
    let reply = server.http.get(format!("{}{path}", server.url)).send().await.unwrap();
    reply.error_for_status().unwrap().text().await.unwrap()
}

/// A root above model calls and tool calls that take turns. The last span is the last tool call.
fn run(trace: u64, tool_calls: u64, wording: &str) -> Run {
    let mut run = Run::new(trace);
    run.span(0, "run", [0, 1000 * tool_calls], json!({}));
    for step in 0..tool_calls {
        let (at, words) = (step * 1000, format!("{wording} {step}."));
        run.chat(ROOT, [at, at + 500], 10, exchange(&[message("user", "Go.")], &words));
        run.tool(ROOT, &format!("tool_{step}"), [at + 500, at + 900], json!({ "note": words }), &words);
    }
    run
}

fn pair(trace: u64, other_trace: u64) -> Value {
    json!({ "trace_id": trace_id(trace), "other_trace_id": trace_id(other_trace) })
}

fn compare_path(trace: u64, other_trace: u64) -> String {
    format!("/compare?trace={}&trace={}", trace_id(trace), trace_id(other_trace))
}

/// The items of a list that has `total` and `shown`, over all pages.
fn listed<'a>(pages: &'a [Value], list: &str) -> Vec<&'a Value> {
    pages.iter().flat_map(|page| page[list]["shown"].as_array().unwrap()).collect()
}

#[tokio::test]
async fn a_failed_root_keeps_its_own_message_above_failed_tools() {
    let mut failed = run(1, 6, "Try");
    failed.fail(ROOT, "gave up after 6 steps");
    (0..6).for_each(|step| failed.fail(3 + 2 * step, "connection refused"));
    let (server, mcp) = serve([failed]).await;

    let diagnosis = mcp.call("GetTrace", json!({ "trace_id": "01" })).await["diagnosis"].take();
    let page = html(&server, &format!("/traces/{}", trace_id(1))).await;
    let on_page = page.split_once("aria-label=\"Diagnosis\"").unwrap().1.split_once("</ul>").unwrap().0;
    let printed = server.folder.run(&["trace", "01"]).await.ok().stdout;
    for shown in [&diagnosis["summary"].to_string(), on_page, &printed] {
        assert!(shown.contains("gave up after 6 steps") && shown.contains("connection refused"), "{shown}");
        assert!(!shown.contains("only passed"), "{shown}");
    }
    assert_eq!(diagnosis["root_cause"]["message"], "connection refused");
    assert_eq!(diagnosis["outer_errors"]["shown"][0]["span_id"], span_id(ROOT));
}

#[tokio::test]
async fn a_reason_is_shown_wherever_the_span_gives_it_and_a_repeated_one_is_not() {
    let mut failed = Run::new(1);
    failed.span(0, "run", [0, 100], json!({ "error.type": "MaxTurnsExceeded" }));
    let agent = failed.span(ROOT, "agent", [0, 90], json!({}));
    let step = failed.span(agent, "step", [0, 80], json!({}));
    let tool = failed.tool(step, "fetch", [0, 70], json!({}), "");
    for (span, message) in [(ROOT, ""), (agent, ""), (step, "timed out"), (tool, "timed out")] {
        failed.fail(span, message);
    }
    let exception = json!({ "key": "exception.message", "value": { "stringValue": "no source answered" } });
    failed.spans[agent as usize - 1]["events"] = json!([{ "name": "exception", "attributes": [exception] }]);
    let (server, mcp) = serve([failed]).await;

    for (span, reason) in [(ROOT, "MaxTurnsExceeded"), (agent, "no source answered")] {
        let page = html(&server, &format!("/traces/{}?span={}", trace_id(1), span_id(span))).await;
        assert!(!page.contains("without saying why"), "the pane hides {reason}");
    }
    let diagnosis = mcp.call("GetTrace", json!({ "trace_id": "01" })).await["diagnosis"].take();
    let summary = diagnosis["summary"].to_string();
    for words in ["MaxTurnsExceeded", "no source answered", "1 failed span only passed an error on"] {
        assert!(summary.contains(words), "{summary}");
    }
    assert_eq!([&diagnosis["propagated_errors"], &diagnosis["outer_errors"]["total"]], [3, 2]);
}

#[tokio::test]
async fn a_comparison_opens_with_the_failure_however_much_wording_differs() {
    let mut bad = run(2, 5, "Kindly do");
    bad.fail(11, "card declined");
    let mut longer = run(3, 6, "Kindly do");
    longer.fail(13, "no such account");
    let (server, mcp) = serve([run(1, 5, "Do"), bad, longer]).await;

    for (other_trace, reason) in [(2, "failed: card declined"), (3, "failed: no such account")] {
        let comparison = mcp.call("CompareTraces", pair(1, other_trace)).await;
        let first = &comparison["differences"]["shown"][0];
        assert_eq!([&first["aspect"], &first["other_trace"]["value"]], ["outcome", reason]);
        assert_eq!(comparison["first_difference"]["aspect"], "arguments");
        assert!(html(&server, &compare_path(1, other_trace)).await.contains(reason));
    }
}

#[tokio::test]
async fn a_failed_root_differs_from_a_sound_one_above_the_same_failed_tool() {
    let [mut sound, mut failed] = [1, 2].map(|trace| run(trace, 1, "Do"));
    sound.fail(3, "not found");
    failed.fail(3, "not found");
    failed.fail(ROOT, "gave up");
    let (server, mcp) = serve([sound, failed]).await;

    let comparison = mcp.call("CompareTraces", pair(1, 2)).await;
    assert_eq!(comparison["differences"]["total"], 1);
    for first in [&comparison["first_difference"], &comparison["first_different_step"]] {
        let outcomes = [&first["trace"]["value"], &first["other_trace"]["value"]];
        assert_eq!(outcomes, ["succeeded", "failed: gave up"]);
    }
    assert!(html(&server, &compare_path(1, 2)).await.contains("failed: gave up"));
}

#[tokio::test]
async fn the_pages_of_a_comparison_hold_every_difference_and_every_name_once() {
    // Each tool call differs in its arguments, its result, its time and the answer before it.
    let mut slower = run(2, 40, &"请😀".repeat(100));
    for tool in slower.spans.iter_mut().skip(2).step_by(2) {
        let end: u64 = tool["endTimeUnixNano"].as_str().unwrap().parse().unwrap();
        tool["endTimeUnixNano"] = (end + 50_000_000).to_string().into();
    }
    let (server, mcp) = serve([run(1, 40, "Do"), slower]).await;

    let pages = mcp.pages("CompareTraces", pair(1, 2)).await;
    for (list, total) in [("differences", 120), ("by_name", 41)] {
        let items = listed(&pages, list);
        let distinct: BTreeSet<String> = items.iter().map(ToString::to_string).collect();
        assert_eq!((items.len(), distinct.len()), (total, total), "{list}");
        assert!(pages.iter().all(|page| page[list]["total"] == total));
    }

    for (section, row, total) in [("differences", "<small>after ", 120), ("names", "<td class=\"name\">", 41)]
    {
        let (mut next, mut rows) = (Some(compare_path(1, 2)), 0);
        while let Some(path) = next {
            let page = html(&server, &path).await;
            let part = page.split_once(&format!("id=\"{section}\"")).unwrap().1;
            let part = part.split("<h2").next().unwrap();
            rows += part.matches(row).count();
            assert!(rows <= total, "the pages of {section} do not end");
            let link =
                part.split_once("\" rel=\"next\"").map(|(before, _)| before.rsplit('"').next().unwrap());
            next = link.map(|link| link.replace("&amp;", "&"));
        }
        assert_eq!(rows, total, "{section}");
    }

    let mut late = run(1, 41, "Do");
    late.spans.drain(..81);
    server.send(&late.of("test")).await;
    let stale = mcp.call("CompareTraces", pages[0]["next_call"]["arguments"].clone()).await;
    assert!(stale["notes"].to_string().contains("start again"), "{}", stale["notes"]);
}

#[tokio::test]
async fn a_comparison_shows_that_a_cache_was_no_longer_read() {
    let (server, _) = serve([(1, 900), (2, 0)].map(|(trace, cached_tokens)| {
        let mut run = Run::new(trace);
        run.chat(0, [0, 10], 1000, json!({ "gen_ai.usage.cache_read.input_tokens": cached_tokens }));
        run
    }))
    .await;
    let page = html(&server, &compare_path(1, 2)).await;
    assert!(page.contains("Cache read tokens</th><td>900</td><td>0</td>"), "{page}");
}
