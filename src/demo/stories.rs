//! What each made-up agent does in one sitting.

use serde_json::{Value as Json, json};

use super::{
    agent::{Agent, Dialect, Tool, text},
    chat::Chat,
    recorder::Recorder,
};

static SUPPORT: Agent = Agent {
    name: "support-agent",
    dialect: Dialect::GenAi,
    provider: "anthropic",
    model: "claude-sonnet-4-5",
    instructions: "You help the customers of a kitchenware shop. Look an order up before you answer, and refund only what the policy allows.",
    context_tokens: 3400,
    ms_per_token: 11.0,
};

static DOCS: Agent = Agent {
    name: "docs-assistant",
    dialect: Dialect::VercelAi,
    provider: "google",
    model: "gemini-2.5-flash",
    instructions: "Answer from the API documentation alone, and name the page.",
    context_tokens: 5200,
    ms_per_token: 4.0,
};

static INVOICES: Agent = Agent {
    name: "invoices",
    dialect: Dialect::Careless,
    provider: "vllm",
    model: "invoice-reader-8b",
    instructions: "Read the invoice and book it in the ledger.",
    context_tokens: 1900,
    ms_per_token: 16.0,
};

static LEAD: Agent = Agent {
    name: "research-lead",
    dialect: Dialect::OpenInference,
    provider: "openai",
    model: "gpt-5",
    instructions: "Split the question among researchers, then write a brief from what they find.",
    context_tokens: 9000,
    ms_per_token: 24.0,
};

static RESEARCHER: Agent = Agent {
    name: "researcher",
    model: "gpt-5-mini",
    instructions: "Find sources on one aspect of the question, and sum them up.",
    context_tokens: 14_000,
    ms_per_token: 9.0,
    ..LEAD
};

/// A drawing of a cracked bowl, as a PNG in Base64.
const PHOTO: &str = include_str!("cracked_bowl.base64");

/// The research story with this index loses a sub-agent's span.
pub(super) const LOSES_A_SPAN: usize = 101;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    None,
    Throttled,
    Loop,
    Outage,
}

pub(super) fn tool(name: &'static str, arguments: Json, result: Json, ms: f64) -> Tool {
    Tool { name, arguments, result: Ok(result), ms }
}

pub(super) fn support(recorder: &mut Recorder, trouble: Trouble, tells_the_time: bool) {
    let goods =
        [("glass teapot", 34.5), ("cast iron pan", 59.0), ("coffee grinder", 89.9), ("salad bowl", 27.0)];
    let (item, price) = goods[recorder.random.usize(..goods.len())];
    let order = format!("A-{}", recorder.random.u32(10_000..99_999));
    let ids = json!({ "gen_ai.conversation.id": recorder.id("chat-"), "user.id": format!("customer-{}", recorder.random.u32(100..180)) });
    let mut chat = Chat::new(&SUPPORT);
    chat.tells_the_time = tells_the_time;

    chat.ask(recorder, vec![text(&format!("Where is my order {order}? It was due yesterday."))], ids.clone());
    if trouble == Trouble::Throttled {
        chat.be_throttled(recorder);
    }
    let found = json!({ "item": item, "total": price, "parcel": "with the carrier" });
    chat.use_tools(recorder, None, &[tool("lookup_order", json!({ "order_id": order }), found, 90.0)]);
    if trouble == Trouble::Loop {
        for _ in 0..6 {
            let tracking =
                tool("track_parcel", json!({ "order_id": order }), json!({ "status": "pending" }), 420.0);
            chat.use_tools(recorder, Some("There is no scan yet. I will check again."), &[tracking]);
        }
        chat.answer(recorder, "I could not get a position for your parcel. Please try again later.");
        let score = json!({ "gen_ai.evaluation.name": "resolved", "gen_ai.evaluation.score.value": 0.1, "gen_ai.evaluation.score.label": "no" });
        recorder.log("INFO", "gen_ai.evaluation.result", "the customer got no answer", score);
        return recorder.end();
    }
    let scan = json!({ "status": "delivered", "place": "parcel locker 12" });
    chat.use_tools(recorder, None, &[tool("track_parcel", json!({ "order_id": order }), scan, 420.0)]);
    chat.answer(
        recorder,
        &format!("Your {item} was delivered this morning to parcel locker 12. The code is in your e-mail."),
    );
    // Every second customer leaves a rating.
    if let Some(digit @ (0 | 2 | 4 | 6 | 8)) = order.chars().last().and_then(|digit| digit.to_digit(10)) {
        let score = json!({ "gen_ai.evaluation.name": "helpfulness", "gen_ai.evaluation.score.value": f64::from(12 + digit) / 20.0 });
        recorder.log("INFO", "gen_ai.evaluation.result", "the customer rated the answer", score);
    }
    recorder.end();
    if trouble != Trouble::Outage && recorder.random.f64() < 0.55 {
        return;
    }

    recorder.wait(70_000.0);
    let photo =
        json!({ "type": "blob", "modality": "image", "mime_type": "image/png", "content": PHOTO.trim() });
    chat.ask(
        recorder,
        vec![text(&format!("Got it, but the {item} is cracked. Can I have my money back?")), photo],
        ids,
    );
    let checks = [
        tool(
            "search_policy",
            json!({ "query": "damaged on arrival" }),
            json!("Full refund within 30 days; a photo is proof enough."),
            650.0,
        ),
        tool("list_refunds", json!({ "order_id": order }), json!([]), 140.0),
    ];
    chat.use_tools(
        recorder,
        Some("The photo shows a crack. I need the policy, and to know that nothing was refunded yet."),
        &checks,
    );
    let refund = tool(
        "issue_refund",
        json!({ "order_id": order, "amount": price }),
        json!({ "status": "accepted" }),
        800.0,
    );
    if trouble == Trouble::Outage {
        let error = ("TimeoutError", "the payments service did not answer in time");
        let timeout = [Tool { result: Err(error), ms: 5000.0, ..refund }];
        chat.use_tools(recorder, None, &timeout);
        chat.use_tools(recorder, Some("The refund timed out. One more try should be safe."), &timeout);
        recorder.fail(error.0, error.1);
    } else {
        chat.use_tools(recorder, None, &[refund]);
        chat.answer(
            recorder,
            &format!(
                "I am sorry about that. I have refunded ${price:.2}, and you need not send the {item} back."
            ),
        );
    }
    recorder.end();
}

pub(super) fn docs(recorder: &mut Recorder, index: usize) {
    let topics = [
        (
            "How do I page through orders?",
            "pagination",
            "Pass the next_cursor of one reply as cursor in the next request.",
        ),
        (
            "Why do I get a 429?",
            "rate-limits",
            "A key may make 100 requests a minute. Wait as long as Retry-After says.",
        ),
        (
            "Can a webhook arrive twice?",
            "webhooks",
            "Yes: delivery is at least once, so keep the event ids that you have handled.",
        ),
    ];
    let (question, page, answer) = topics[index % topics.len()];
    let (mut chat, ids) =
        (Chat::new(&DOCS), json!({ "ai.telemetry.metadata.sessionId": recorder.id("visit-") }));
    chat.ask(recorder, vec![text(question)], ids);
    chat.use_tools(
        recorder,
        None,
        &[tool("search_docs", json!({ "query": question }), json!([page]), 160.0)],
    );
    if index % 41 == 7 {
        chat.reply(recorder, vec![text(&answer[..answer.len() / 2])], "length");
    } else {
        chat.answer(recorder, &format!("{answer} See /docs/{page}."));
    }
    recorder.end();
}

pub(super) fn invoice(recorder: &mut Recorder, index: usize) {
    let number = format!("INV-{}", 2040 + index);
    let file = json!({ "type": "file", "modality": "document", "mime_type": "application/pdf", "file_id": format!("{number}.pdf") });
    let mut chat = Chat::new(&INVOICES);
    chat.ask(recorder, vec![text("Book this invoice."), file], json!({ "run.id": format!("book-{number}") }));
    // The password is there to be redacted.
    let entry = json!({ "invoice": number, "net": recorder.random.u32(80..4000), "ledger": "postgres://books:made-up-password@ledger.example/main" });
    let booking = tool("book_entry", entry, json!({ "booked": true }), 240.0);
    if index % 13 == 4 {
        let error = ("ValidationError", "the lines do not add up to the net amount");
        chat.use_tools(recorder, None, &[Tool { result: Err(error), ..booking }]);
        recorder.fail(error.0, error.1);
    } else {
        chat.use_tools(recorder, None, &[booking]);
        chat.answer(recorder, &format!("{number} is booked."));
    }
    recorder.end();
}

pub(super) fn research(recorder: &mut Recorder, index: usize) {
    let product = ["induction hobs", "carbon steel pans", "electric kettles", "sourdough kits"][index % 4];
    let (mut lead, run) = (Chat::new(&LEAD), recorder.id("brief-"));
    lead.ask(recorder, vec![text(&format!("Should we start to sell {product}?"))], json!({ "run.id": run }));
    lead.answer(recorder, "I will have demand, competitors and suppliers looked into side by side.");
    let (start, mut last_end) = (recorder.now, recorder.now);
    for aspect in ["demand", "competitors", "suppliers"] {
        recorder.now = start;
        let (mut chat, query) = (Chat::new(&RESEARCHER), format!("{product} {aspect}"));
        let ids = json!({ "run.id": format!("{run}-{aspect}"), "parent_run_id": run });
        chat.ask(recorder, vec![text(&format!("Look into {aspect} for {product}."))], ids);
        let pages = ["report", "survey"].map(|kind| format!("https://example.com/{aspect}/{kind}"));
        chat.use_tools(
            recorder,
            None,
            &[tool("web_search", json!({ "query": query }), json!(pages), 1100.0)],
        );
        let reads = pages.map(|url| {
            tool("read_page", json!({ "url": url }), json!(format!("Figures on {query}.")), 1500.0)
        });
        chat.use_tools(recorder, None, &reads);
        chat.answer(recorder, &format!("Both sources on {aspect} agree: the outlook is steady."));
        if index == LOSES_A_SPAN && aspect == "suppliers" {
            recorder.lose()
        } else {
            recorder.end()
        }
        last_end = last_end.max(recorder.now);
    }
    recorder.now = last_end;
    lead.answer(recorder, &format!("Yes, with a small first order: demand for {product} is steady, and two suppliers deliver within a week."));
    recorder.end();
}

/// Its process dies in the middle of the work, so the root span is never sent.
pub(super) fn stalled_research(recorder: &mut Recorder) {
    let mut lead = Chat::new(&LEAD);
    lead.ask(recorder, vec![text("Should we start to sell pizza stones?")], json!({}));
    let pages = json!(["https://example.com/demand/report"]);
    lead.use_tools(recorder, None, &[tool("web_search", json!({ "query": "pizza stones" }), pages, 1100.0)]);
    recorder.lose();
}

/// A coding agent that sends log records and no spans.
pub(super) fn coding(recorder: &mut Recorder, index: usize) {
    let turns = [
        (
            "Why does the checkout test fail?",
            "Bash",
            json!({ "command": "npm test -- checkout" }),
            "Tax is rounded on each line, and the test expects it on the total.",
        ),
        (
            "Round on the total, then.",
            "Edit",
            json!({ "file_path": "src/checkout/tax.ts" }),
            "Tax is now rounded once, on the total.",
        ),
        ("Run the whole suite.", "Bash", json!({ "command": "npm test" }), "All 214 tests pass."),
    ];
    let (session, mut context_tokens) = (recorder.id("session-"), 18_000);
    let event = |recorder: &mut Recorder, name: &str, mut attributes: Json| {
        (attributes["session.id"], attributes["event.name"]) = (json!(session), json!(name));
        attributes["user.id"] = json!(format!("developer-{}", 1 + index % 3));
        recorder.log("INFO", "", &format!("claude_code.{name}"), attributes);
        recorder.wait(20.0);
    };
    let mut request = |recorder: &mut Recorder| {
        let (new_tokens, start) = (recorder.random.u32(300..2500), recorder.now);
        recorder.wait(3000.0);
        let usage = json!({
            "model": "claude-haiku-4-5",
            "input_tokens": new_tokens,
            "cache_read_tokens": context_tokens,
            "output_tokens": recorder.random.u32(80..700),
            "duration_ms": (recorder.now - start).num_milliseconds(),
        });
        event(recorder, "api_request", usage);
        context_tokens += new_tokens;
    };
    for (prompt, tool, input, response) in turns {
        event(recorder, "user_prompt", json!({ "prompt": prompt, "prompt_length": prompt.len() }));
        request(recorder);
        recorder.wait(2000.0);
        event(
            recorder,
            "tool_result",
            json!({
                "tool_name": tool,
                "tool_input": input.to_string(),
                "success": "true",
                "duration_ms": 1200,
                "decision_type": "accept",
                "decision_source": if tool == "Edit" { "user_temporary" } else { "config" },
            }),
        );
        request(recorder);
        event(recorder, "assistant_response", json!({ "response": response }));
        recorder.wait(40_000.0);
    }
}
