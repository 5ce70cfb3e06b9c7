// Pages on a store that starts empty: the first span, the live tail, markup in telemetry, and tokens.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { hexId, keyValues, launchBrowser, nanos, span, startServer, withPage } from "./support.js";

let browser;
before(async () => {
  browser = await launchBrowser();
});
after(() => browser.close());

async function visit(steps, options) {
  const server = await startServer(options);
  try {
    await withPage(browser, server, (page) => steps(page, server));
  } finally {
    await server.stop();
  }
}

test("the first page shows how to connect, and changes when a span comes", () =>
  visit(async (page, server) => {
    await page.goto("/");
    await page.getByText(`OTEL_EXPORTER_OTLP_ENDPOINT=${server.url}`).first().waitFor();
    await server.send([span({ id: 1, name: "first" })]);
    await page.getByRole("heading", { name: "Overview" }).waitFor();
    assert.deepEqual((await page.locator(".tile strong").allInnerTexts()).slice(0, 6), [
      "1",
      "0",
      "100 ms",
      "–",
      "–",
      "–",
    ]);
  }));

test("the live tail adds the traces that pass the filters, and follows late spans", () =>
  visit(async (page, server) => {
    await page.goto("/traces?service_name=shop");
    await page.getByRole("button", { name: "Live tail" }).click();
    await page.getByText("Live", { exact: true }).waitFor();
    await server.send([span({ trace: 1, id: 1, name: "elsewhere" })], { "service.name": "other" });
    await server.send([span({ trace: 2, id: 1, name: "checkout" })]);
    await page.getByRole("link", { name: "checkout" }).waitFor();
    await server.send([span({ trace: 2, id: 2, parent: 1, name: "pay", status: { code: 2 } })]);
    await page.getByText("1 error").waitFor();
    assert.deepEqual(await page.locator(".row-link").allInnerTexts(), ["checkout"]);
  }));

test("a long trace opens at its failure, and folds", () =>
  visit(async (page, server) => {
    const step = (id) =>
      span({ id, parent: 1, name: `step ${id}`, start: id, status: { code: id === 700 ? 2 : 0 } });
    await server.send([
      span({ id: 1, name: "root", end: 2000 }),
      ...Array.from({ length: 999 }, (_, index) => step(index + 2)),
    ]);
    await page.goto(`/traces/${hexId(1, 32)}`);
    const [rows, chosen] = await Promise.all(
      [".rows", "[aria-selected=true]"].map((it) => page.locator(it).boundingBox()),
    );
    assert.ok(rows.y < chosen.y && chosen.y < rows.y + rows.height, JSON.stringify({ rows, chosen }));
    assert.match(await page.locator("#span h2").innerText(), /step 700/);
    await page.locator("[aria-level='1'] i").click();
    await page.waitForFunction(() => document.querySelector(".rows").scrollHeight < 100);
  }));

test("markup in every field of telemetry shows as text", () =>
  visit(async (page, server) => {
    const marked = (field) => `</textarea></title>"'><u id=${field}>${field}</u>`;
    const part = (type, fields) => ({
      type,
      ...Object.fromEntries(fields.map((key) => [key, marked(`${type}_${key}`)])),
    });
    const parts = [
      part("text", ["content"]),
      part("reasoning", ["content"]),
      part("tool_call", ["id", "name", "arguments"]),
      part("tool_call_response", ["id", "response"]),
      { ...part("uri", ["mime_type"]), modality: "image", uri: `${server.url}/never-fetched.png` },
      { type: marked("part_type") },
    ];
    const fields = (keys) => Object.fromEntries(keys.map((key) => [key, marked(key)]));
    const ids = fields(["gen_ai.conversation.id", "run.id", "parent_run_id", "user.id", "gen_ai.agent.name"]);
    const call = {
      ...fields(["gen_ai.request.model", "gen_ai.response.finish_reasons"]),
      "gen_ai.operation.name": "chat",
      "gen_ai.input.messages": JSON.stringify([{ role: "<u>role</u>", parts }]),
      [`gen_ai.${marked("key")}`]: marked("value"),
    };
    const tool = {
      ...fields(["gen_ai.tool.name", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"]),
      "gen_ai.operation.name": "execute_tool",
    };
    const [trace, attributes] = [
      hexId(1, 32),
      (field) => keyValues({ [marked(`${field}_key`)]: marked(`${field}_value`) }),
    ];
    const resource = { attributes: [...keyValues(fields(["service.name"])), ...attributes("resource")] };
    const spans = [
      span({ id: 1, name: marked("root"), attributes: ids }),
      span({
        id: 2,
        parent: 1,
        name: marked("call"),
        attributes: call,
        status: { code: 2, message: marked("status") },
        events: [{ name: marked("event"), attributes: attributes("event") }],
        links: [{ traceId: trace, spanId: hexId(1, 16), attributes: attributes("link") }],
      }),
      span({ id: 3, parent: 1, name: marked("tool"), attributes: tool }),
      span({ trace: 2, id: 1, name: marked("other") }),
    ];
    await server.post("/v1/traces", {
      resourceSpans: [{ resource, scopeSpans: [{ scope: { name: marked("scope") }, spans }] }],
    });
    const log = {
      traceId: trace,
      spanId: hexId(2, 16),
      timeUnixNano: nanos(5),
      severityText: marked("severity"),
      eventName: marked("event_name"),
      body: { stringValue: marked("body") },
      attributes: attributes("log"),
    };
    await server.post("/v1/logs", { resourceLogs: [{ resource, scopeLogs: [{ logRecords: [log] }] }] });
    const decision = {
      ...fields(["decision_id", "source_revision", "attempt_id"]),
      run_id: ids["run.id"],
      trace_id: trace,
    };
    await server.post("/api/v1/audit/events", [
      {
        ...decision,
        event_type: "plan_created",
        actor: marked("planner"),
        detail: { checks: [{ ...fields(["check_id", "reason"]), disposition: "selected" }] },
      },
      {
        ...decision,
        event_type: "check_finished",
        actor: marked("executor"),
        detail: { ...fields(["check_id", "evidence_ref"]), result: "failed" },
      },
      {
        ...decision,
        event_type: "verdict_issued",
        actor: marked("verifier"),
        detail: { ...fields(["summary"]), verdict: "escalate" },
      },
    ]);
    await server.post("/api/v1/audit/gates", {
      ...fields(["gate_name", "attempt_id", "round"]),
      blocked: false,
    });
    await server.post("/api/v1/audit/releases", fields(["revision", "actor", "reason"]));

    const requested = [];
    page.on("request", (request) => requested.push(request.url()));
    let shown = "";
    const read = async () => {
      assert.equal(await page.locator("u").count(), 0, page.url());
      shown += await page.locator("main").textContent();
    };
    const encoded = (field) => encodeURIComponent(marked(field));
    const lists =
      "/ /traces /conversations /runs /conventions /audit /audit/gates /audit/releases /status".split(" ");
    for (const path of [
      ...lists,
      `/conversations/${encoded("gen_ai.conversation.id")}`,
      `/runs/${encoded("run.id")}`,
      `/audit/decisions/${encoded("decision_id")}`,
      `/compare?trace=${trace}&trace=${hexId(2, 32)}`,
      `/traces?model=${encoded("filter")}`,
      `/sql?query=${encodeURIComponent(`SELECT *, $$${marked("query")}$$ FROM spans`)}`,
      `/traces/${trace}`,
    ]) {
      await page.goto(path);
      await read();
    }
    for (const row of await page.getByRole("treeitem").all()) {
      await row.click();
      await page.locator("#span[aria-busy=false]").waitFor();
      await read();
    }
    const expected = `root call tool other status scope event event_key event_value link_key link_value resource_key
      resource_value key value severity event_name body log_key log_value text_content reasoning_content tool_call_id
      tool_call_name tool_call_arguments tool_call_response_response uri_mime_type part_type service.name user.id run.id
      parent_run_id gen_ai.conversation.id gen_ai.agent.name gen_ai.request.model gen_ai.tool.name gen_ai.tool.call.result
      decision_id source_revision planner executor verifier check_id reason evidence_ref summary gate_name round revision
      actor filter query`;
    assert.deepEqual(
      expected.split(/\s+/).filter((field) => !shown.includes(marked(field))),
      [],
    );
    assert.ok(shown.includes("never-fetched.png") && !requested.some((url) => url.includes("never-fetched")));
  }));

test("with tokens, it asks for one and then goes where it was asked to", () => {
  const [reader, sender] = ["reader;secret=100%-long", "sender-secret-long-enough"];
  const token = (secret, scope) =>
    `[[token]]\nname = "${scope}"\nsecret = "${secret}"\nscopes = ["${scope}"]\n`;
  const config = token(reader, "read") + token(sender, "ingest");
  return visit(
    async (page, server) => {
      const signIn = async (secret) => {
        await page.getByLabel("Token").fill(secret);
        await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
      };
      await page.goto("/traces?status=error");
      await signIn(sender);
      assert.match(await page.getByRole("alert").innerText(), /lacks the scope read/);
      await signIn(reader);
      assert.equal(page.url(), `${server.url}/traces?status=error`);
      assert.equal(await page.evaluate(() => document.cookie), "");
      await page.getByRole("button", { name: "Live tail" }).click();
      await page.getByText("Live", { exact: true }).waitFor();
      await page.getByRole("button", { name: "Sign out" }).click();
      await page.getByLabel("Token").waitFor();
      await page.goto("/status");
      assert.equal(new URL(page.url()).pathname, "/login");
    },
    { config },
  );
});
