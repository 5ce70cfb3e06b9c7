// What telemetry holds is only ever text, apart from stored images, which spanbook serves itself.

import assert from "node:assert/strict";
import { test } from "node:test";
import { site, visitEmpty } from "./shared.js";
import { exchange, hexId, keyValues, modelCall, nanos, span, toolCall, until } from "./support.js";

const marked = (field) => `</textarea></title>"'><u id=${field}>${field}</u>`;
const encoded = (field) => encodeURIComponent(marked(field));
const fields = (keys) => Object.fromEntries(keys.map((key) => [key, marked(key)]));
const trace = hexId(1, 32);

async function sendMarkedTrace(server) {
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
  const attributes = (field) => keyValues({ [marked(`${field}_key`)]: marked(`${field}_value`) });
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
  // Pages cut the name and the label of a score short, so their marks are short too.
  const score = {
    traceId: trace,
    spanId: hexId(2, 16),
    timeUnixNano: nanos(6),
    eventName: "gen_ai.evaluation.result",
    attributes: keyValues({
      "gen_ai.evaluation.name": marked("n"),
      "gen_ai.evaluation.score.label": marked("l"),
      "gen_ai.evaluation.explanation": marked("comment"),
    }),
  };
  // This record has no span, so its finding and its trace have pages of their own.
  const loose = {
    ...log,
    traceId: hexId(9, 32),
    attributes: keyValues({ [`gen_ai.${marked("loose_key")}`]: marked("loose_value") }),
  };
  await server.post("/v1/logs", {
    resourceLogs: [{ resource, scopeLogs: [{ logRecords: [score, loose] }] }],
  });
}

/** Sends two versions of an agent. The second has another prompt and a tool that fails. */
async function sendMarkedVersions(server) {
  for (const [index, age] of ["old", "new"].entries()) {
    const [trace, start] = [index + 3, (index + 1) * 1000];
    const call = modelCall(marked(`${age}_model`), {
      ...exchange(marked("question"), marked("answer")),
      "gen_ai.system_instructions": JSON.stringify([{ type: "text", content: marked(`${age}_prompt`) }]),
      "gen_ai.tool.definitions": JSON.stringify([{ type: "function", name: marked(`${age}_tool`) }]),
    });
    const agent = { "gen_ai.operation.name": "invoke_agent", ...fields(["gen_ai.agent.name", "user.id"]) };
    const status = age === "new" ? { code: 2, message: marked("failure") } : {};
    const tool = toolCall(marked(`${age}_tool`), fields(["gen_ai.tool.call.arguments"]));
    await server.send(
      [
        span({ trace, id: 1, start, name: "agent", attributes: agent, status }),
        span({ trace, id: 2, parent: 1, start, end: start + 10, name: "chat", attributes: call }),
        span({
          trace,
          id: 3,
          parent: 1,
          start: start + 20,
          end: start + 30,
          name: "tool",
          attributes: tool,
          status,
        }),
      ],
      {
        "service.name": marked("service"),
        "service.version": marked(`${age}_version`),
        "deployment.environment.name": marked(`${age}_environment`),
      },
    );
  }
}

async function sendMarkedAudit(server) {
  const decision = {
    ...fields(["decision_id", "source_revision", "attempt_id"]),
    run_id: marked("run.id"),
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
}

/** A rule whose name, key and row hold markup. */
const markedAlert = (webhook) => `[[alert]]
name = ${JSON.stringify(marked("alert"))}
sql = ${JSON.stringify(`SELECT $$${marked("alert_key")}$$ AS key, $$${marked("alert_row")}$$ AS note`)}
webhook = "${webhook}"
`;

test("markup in every field of telemetry shows as text", async (context) => {
  const webhook = await site(context);
  await visitEmpty(
    async (page, server) => {
      await sendMarkedTrace(server);
      await sendMarkedVersions(server);
      await sendMarkedAudit(server);
      await until(() => webhook.paths.length > 0);

      const requested = [];
      page.on("request", (request) => requested.push(request.url()));
      let shown = "";
      /** The fields in `expected` must be on this very page. */
      const read = async (expected = "") => {
        assert.equal(await page.locator("u").count(), 0, page.url());
        const text = await page.locator("main").textContent();
        assert.deepEqual(
          expected.match(/\S+/g)?.filter((field) => !text.includes(marked(field))) ?? [],
          [],
          page.url(),
        );
        shown += text;
      };
      const open = async (path, expected) => {
        assert.equal((await page.goto(path)).status(), 200, path);
        await read(expected);
      };
      const [problem] = await server.row("SELECT problem_id FROM problems WHERE title LIKE '%new_tool%'");
      for (const [path, expected] of [
        ["/", "alert alert_key new_version new_environment new_model new_tool gen_ai.agent.name"],
        ["/traces", "question failure new_version"],
        ["/model-calls", "new_model gen_ai.agent.name"],
        ["/tool-calls", "new_tool failure"],
        ["/problems", "new_tool service"],
        [`/problems/${problem}`, "new_tool failure question new_version user.id gen_ai.tool.call.arguments"],
        ["/versions", "old_version new_version old_prompt new_prompt old_tool new_tool"],
        ["/versions?by=model", "old_model new_model"],
        ["/versions?by=environment", "old_environment new_environment"],
        ["/versions?by=prompt_hash", "old_prompt new_prompt"],
        ["/cost?start_time=1h", "new_model new_version user.id new_tool gen_ai.agent.name"],
        ["/alerts", "alert alert_key alert_row"],
        [`/find?q=${encodeURIComponent("<u id=service")}`, "service service.name"],
        [`/traces/${hexId(9, 32)}`, "body loose_key loose_value"],
        ..."/conversations /runs /audit /audit/gates /audit/releases /status"
          .split(" ")
          .map((path) => [path]),
        [`/conversations/${encoded("gen_ai.conversation.id")}`],
        [`/runs/${encoded("run.id")}`],
        [`/audit/decisions/${encoded("decision_id")}`],
        [`/compare?trace=${trace}&trace=${hexId(2, 32)}`],
        [`/traces?model=${encoded("filter")}`, "filter"],
        [`/sql?query=${encodeURIComponent(`SELECT *, $$${marked("query")}$$ FROM spans`)}`],
        ["/conventions"],
      ]) {
        await open(path, expected);
      }
      const example = page
        .locator(".finding", { hasText: "loose_key" })
        .getByRole("link", { name: "Example" });
      await open(await example.getAttribute("href"), "loose_key loose_value resource_value");
      await open(`/traces/${trace}`, "n l comment");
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
      assert.ok(
        shown.includes("never-fetched.png") && !requested.some((url) => url.includes("never-fetched")),
      );
    },
    { config: markedAlert(webhook.url) },
  );
});

test("a stored image is served by spanbook with a safe type, and a span's URL is never fetched", async (context) => {
  const elsewhere = await site(context);
  const png =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
  const svg = btoa('<svg xmlns="http://www.w3.org/2000/svg"><text>a drawing</text></svg>');
  const parts = [
    // The sender's type is wrong on purpose: only the bytes may decide.
    { type: "blob", modality: "image", mime_type: "text/html", content: png },
    { type: "blob", modality: "image", mime_type: "image/svg+xml", content: svg },
    { type: "uri", modality: "image", mime_type: "image/png", uri: `${elsewhere.url}/photo.png` },
  ];
  const attributes = modelCall("gpt-4o", {
    "gen_ai.conversation.id": "chat",
    "gen_ai.input.messages": JSON.stringify([{ role: "user", parts }]),
  });
  await visitEmpty(async (page, server) => {
    await server.send([span({ id: 1, name: "chat", attributes })]);
    for (const path of [`/traces/${trace}`, "/conversations/chat"]) {
      await page.goto(path);
      await page.locator(".attachment", { hasText: `${elsewhere.url}/photo.png` }).waitFor();
      const image = page.locator("main img");
      assert.equal(await image.count(), 1, path);
      await image.scrollIntoViewIfNeeded();
      const [source, width] = await image.evaluate(async (it) => {
        await it.decode();
        return [it.currentSrc, it.naturalWidth];
      });
      assert.deepEqual([new URL(source).origin, width], [server.url, 1]);
      const reply = await page.request.get(source);
      assert.equal(reply.headers()["content-type"], "image/png");
      assert.equal(reply.headers()["x-content-type-options"], "nosniff");
      assert.equal((await reply.body()).toString("base64"), png);
    }
  });
  assert.deepEqual(elsewhere.paths, []);
});
