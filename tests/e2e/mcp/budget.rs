//! No reply passes 20 kB, which [`Mcp`] checks on each call, and none loses anything on the way.

use fastrand::Rng;
use serde_json::{Value, json};

use super::planted::{Run, exchange, message, trace_id};
use crate::support::{
    Folder, TestServer, eventually,
    mcp::{Era, Mcp, items},
    otlp::{self, span_id},
};

/// Often in the characters that grow most as JSON.
fn text(random: &mut Rng, longest: usize) -> String {
    let alphabets = ["ab ", "订单退款", "😀🧾", "\"\\\n\u{1}", "a\"订😀\u{1b} "];
    let alphabet: Vec<char> = alphabets[random.usize(..alphabets.len())].chars().collect();
    let length = if random.u8(..8) == 0 { random.usize(1..=longest) } else { random.usize(1..20) };
    (0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
}

/// Wide or deep, with orphans, cycles, errors, loops and huge values.
fn tangle(random: &mut Rng, trace: u64) -> Run {
    let (mut run, count) = (Run::new(trace), [1, 30, 150, 400][trace as usize % 4]);
    let (names, shape) = ([(); 5].map(|()| text(random, 3000)), random.u8(..3));
    for id in 1..=count {
        let parent = match shape {
            _ if random.u8(..40) == 0 => random.u64(..count + 9),
            0 => id - 1,
            1 => u64::from(id > 1),
            _ => random.u64(..id),
        };
        let (name, start) = (&names[random.usize(..names.len())], random.u64(..1000));
        let times = [start, start + random.u64(..500)];
        match random.u8(..4) {
            0 => run.tool(parent, name, times, json!([names[random.usize(..2)]]), &text(random, 9000)),
            1 => {
                let mut said = exchange(&[message("user", &text(random, 9000))], &text(random, 500));
                said["gen_ai.conversation.id"] = format!("talk-{trace}").into();
                said["gen_ai.response.model"] = name.as_str().into();
                run.chat(parent, times, random.u64(..100_000), said)
            }
            _ => run.span(
                parent,
                name,
                times,
                json!({ text(random, 3000): text(random, 9000), "user.id": name }),
            ),
        };
        if random.u8(..12) == 0 {
            run.fail(id, &text(random, 5000));
        }
    }
    run
}

/// The budget's last resort drops items, which paging must never need.
fn assert_no_page_was_forced(pages: &[Value]) {
    assert!(pages.iter().all(|page| !page["notes"].to_string().contains("cut to fit")));
}

#[tokio::test]
async fn generated_traces_fit_and_their_cursors_yield_every_span_once() {
    let server = TestServer::start().await;
    let mcp = Mcp::over_http(&server, Era::Stateless).await;
    let mut random = Rng::with_seed(24);
    for trace in 1..=16 {
        let run = tangle(&mut random, trace);
        let (count, id) = (run.spans.len() as u64, trace_id(trace));
        let failed = run.spans.iter().filter(|span| span.get("status").is_some());
        let failed: Vec<Value> = failed.map(|span| span["spanId"].clone()).collect();
        server.send(&run.of(&text(&mut random, 3000))).await;

        let pages = mcp.pages("GetTrace", json!({ "trace_id": id })).await;
        assert_no_page_was_forced(&pages);
        let mut ids: Vec<&str> =
            items(&pages, "spans").map(|span| span["span_id"].as_str().unwrap()).collect();
        ids.sort_unstable();
        assert_eq!(ids, (1..=count).map(span_id).collect::<Vec<_>>(), "trace {trace}");
        let outline = pages.partition_point(|page| !page["notes"].to_string().contains("the outline folded"));
        let errors = items(&pages[..outline], "spans").filter(|span| span["status"] == "error");
        assert_eq!(errors.filter(|span| failed.contains(&span["span_id"])).count(), failed.len());

        let span =
            mcp.call("GetSpan", json!({ "trace_id": id, "span_id": span_id(random.u64(1..=count)) })).await;
        let pair = json!({ "trace_id": id, "other_trace_id": trace_id(random.u64(1..=trace)) });
        assert_no_page_was_forced(&[span, mcp.call("CompareTraces", pair).await]);
    }
    let pages = mcp.pages("SearchTraces", json!({ "limit": 1000 })).await;
    assert_eq!(items(&pages, "traces").count(), 16);
    assert_no_page_was_forced(&mcp.pages("GetConversation", json!({ "conversation_id": "talk-3" })).await);
    for (tool, arguments) in [
        ("QuerySql", json!({ "query": "FROM spans" })),
        ("QuerySql", json!({ "query": "SELECT list(name) FROM spans" })),
        (
            "SearchTraces",
            json!({ "tool": "absent", "service_name": "absent", "model": "absent", "user_id": "absent" }),
        ),
        ("DescribeSchema", json!({})),
        ("GetStatus", json!({})),
    ] {
        mcp.call(tool, arguments).await;
    }
}

#[tokio::test]
async fn forty_megabytes_of_messages_give_true_totals_the_error_and_a_way_on() {
    // A debug build on a busy machine is slow, and this is no test of speed.
    let server = Folder::with_config("[limits]\nquery_time = \"5m\"").serve(&[]).await;
    let mut run = Run::new(1);
    let root = run.span(0, "run", [0, 2001], json!({}));
    for id in 2..=2000 {
        let said = exchange(&[message("user", &format!("{id} {}", "lorem ipsum ".repeat(1700)))], "ok");
        run.chat(root, [id, id + 1], 5000, said);
    }
    run.fail(2000, "context overflow");
    for spans in run.spans.chunks(250) {
        server.send(&otlp::traces(spans.to_vec())).await;
    }
    eventually("all is analysed", async || server.get("/api/v1/traces").await.0 == 200).await;

    let mcp = Mcp::over_http(&server, Era::Stateless).await;
    let reply = mcp.call("GetTrace", json!({ "trace_id": trace_id(1) })).await;
    assert!(reply.to_string().len() < 8000, "{reply}");
    assert_eq!(
        (&reply["span_count"], &reply["error_count"], &reply["input_tokens"]),
        (&json!(2000), &json!(1), &json!(1999 * 5000))
    );
    assert_eq!(reply["diagnosis"]["root_cause"]["span_id"], span_id(2000));
    assert_eq!(reply["spans"][2]["error"], "context overflow");
    assert!(reply["notes"][0].as_str().unwrap().starts_with("Left out: 1997 of 2000 spans"), "{reply}");
    assert_eq!(reply["next_call"]["arguments"]["cursor"], reply["next_cursor"]);
}

#[tokio::test]
async fn slices_and_pages_add_up_to_the_whole() {
    let server = TestServer::start().await;
    let long: String = (0..6000).map(|n| format!("第{n}行 \"é\"\n")).collect();
    let mut run = Run::new(1);
    let root = run.span(0, "run", [0, 9], json!({ "gen_ai.conversation.id": "a/b c?", "payload": long }));
    run.chat(root, [1, 2], 5, exchange(&[message("user", &long)], "read"));
    server.send(&run.of("test")).await;
    for trace in 2..=90 {
        let mut run = Run::new(trace);
        run.span(0, "run", [0, 9], json!({}));
        server.send(&run.of("test")).await;
    }
    let mcp = Mcp::over_http(&server, Era::Handshake).await;
    let joined =
        |texts: Vec<&Value>| texts.iter().map(|item| item["text"].as_str().unwrap()).collect::<String>();

    let span = json!({ "trace_id": trace_id(1), "span_id": span_id(1) });
    assert_eq!(mcp.call("GetSpan", span.clone()).await["cut_fields"], json!(["attributes"]));
    let slices = mcp.pages("GetSpan", otlp::with(span, json!({ "field": "payload" }))).await;
    assert!(slices.len() > 3 && joined(slices.iter().collect()) == long);

    let stdio = Mcp::over_stdio(&server.folder, Era::Stateless).await;
    let pages = stdio.pages("GetConversation", json!({ "conversation_id": "a/b c?" })).await;
    assert!(joined(items(&pages, "messages").collect()) == long + "read");

    let pages = mcp.pages("SearchTraces", json!({ "limit": 1000 })).await;
    let ids: Vec<&str> = items(&pages, "traces").map(|trace| trace["trace_id"].as_str().unwrap()).collect();
    assert!(pages.len() > 1);
    assert_eq!(ids, (1..=90).rev().map(trace_id).collect::<Vec<_>>());

    let rows = mcp.call("QuerySql", json!({ "query": "FROM range(100000)" })).await;
    let shown = rows["rows"].as_array().unwrap().len();
    assert!(
        rows["truncated"] == true
            && rows["hint"].as_str().unwrap().contains(&format!("OFFSET that is {shown}"))
    );
}
