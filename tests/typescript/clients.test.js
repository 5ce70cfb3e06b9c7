// Both generations of the official TypeScript MCP client call every tool of the real binary.
// They hold each reply against the tool's output schema, and throw if it does not match.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import * as secondClient from "@modelcontextprotocol/client";
import * as secondStdio from "@modelcontextprotocol/client/stdio";
import * as firstClient from "@modelcontextprotocol/sdk/client/index.js";
import * as firstStdio from "@modelcontextprotocol/sdk/client/stdio.js";
import * as firstHttp from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";
import { span, startServer } from "../browser/support.js";
import { CASES, DECISION, RUNS } from "./cases.js";

const BINARY =
  process.env.SPANBOOK_BIN ?? fileURLToPath(new URL("../../target/debug/spanbook", import.meta.url));
const CORPUS = new URL("../data/corpus/", import.meta.url);

const FIRST = { ...firstClient, ...firstStdio, ...firstHttp };
const SECOND = { ...secondClient, ...secondStdio };
const CLIENTS = [
  { name: "1.x", library: FIRST },
  { name: "2.x with a handshake", library: SECOND, options: { versionNegotiation: { mode: "legacy" } } },
  {
    name: "2.x stateless",
    library: SECOND,
    options: { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  },
];

let server;
before(async () => {
  server = await startServer();
  await server.send(RUNS.map(span));
  await server.post("/api/v1/audit/events", DECISION);
});
after(() => server.stop());

/** Runs `use` with a connected client and its tools. It fails if the client warns or reports an error. */
async function withClient(context, { library, options }, transport, use) {
  const complaints = [];
  for (const level of ["warn", "error"]) {
    context.mock.method(console, level, (...words) => complaints.push(words.join(" ")));
  }
  context.mock.method(process, "emitWarning", (warning) => complaints.push(String(warning)));
  const client = new library.Client({ name: "test", version: "1" }, options);
  client.onerror = (error) => complaints.push(String(error));
  await client.connect(
    transport === "stdio"
      ? new library.StdioClientTransport({ command: BINARY, args: ["mcp", "--url", server.url] })
      : new library.StreamableHTTPClientTransport(new URL("/mcp", server.url)),
  );
  try {
    await use(client, (await client.listTools()).tools);
    assert.equal(complaints.length, 0, `${complaints.length} complaints, such as: ${complaints[0]}`);
  } finally {
    await client.close();
  }
}

async function call(client, name, input, { isError = false } = {}) {
  const result = await client.callTool({ name, arguments: input });
  const text = result.content[0].text;
  assert.equal(result.isError ?? false, isError, `${name} ${JSON.stringify(input)}: ${text}`);
  assert.deepEqual(JSON.parse(text), result.structuredContent);
  return result.structuredContent;
}

for (const kind of CLIENTS) {
  for (const transport of ["stdio", "HTTP"]) {
    test(`${kind.name} calls every tool with good and bad arguments over ${transport}`, (context) =>
      withClient(context, kind, transport, async (client, tools) => {
        const names = tools.map((tool) => tool.name);
        assert.deepEqual(
          names.toSorted(),
          Object.keys(CASES).toSorted(),
          "each tool needs a case in cases.js",
        );
        for (const name of names) {
          const { good, gives, bad } = CASES[name];
          assert.match(JSON.stringify(await call(client, name, good)), gives);

          const { error } = await call(client, name, { ...good, misspelt: 1 }, { isError: true });
          assert.equal(error.code, "bad_request");
          assert.match(error.message, /misspelt/);
          assert.match(error.hint, new RegExp(name));
          for (const [input, code] of bad) {
            assert.equal((await call(client, name, input, { isError: true })).error.code, code);
          }
        }
      }));
  }
}

test("a prompt's error comes with its hint", (context) =>
  withClient(context, CLIENTS[0], "HTTP", (client) => {
    const request = { name: "review_decision", arguments: { decision_id: "absent" } };
    return assert.rejects(client.getPrompt(request), /was not found.*check its id/);
  }));

test("an output schema refuses a reply that has neither the tool's fields nor a whole error", (context) =>
  withClient(context, CLIENTS[0], "HTTP", (_, tools) => {
    for (const { name, outputSchema } of tools) {
      const check = new AjvJsonSchemaValidator().getValidator(outputSchema);
      const isValid = (fields) => check({ notice: "", ...fields }).valid;
      const replies = [{}, { error: { message: "no" } }, { error: { code: "not_found", message: "no" } }];
      assert.deepEqual(replies.map(isValid), [false, false, true], name);
    }
  }));

test("the replies about real agents' traces match their schemas", async (context) => {
  for (const file of readdirSync(CORPUS, { recursive: true }).toSorted()) {
    const [, signal, format] = file.match(/\.(traces|logs)\.(pb|json)$/) ?? [];
    if (!signal) continue;
    const headers = { "content-type": format === "pb" ? "application/x-protobuf" : "application/json" };
    const body = readFileSync(new URL(file, CORPUS));
    const reply = await fetch(`${server.url}/v1/${signal}`, { method: "POST", headers, body });
    assert.ok(reply.ok, file);
  }
  const query = "SELECT min(trace_id) FROM traces GROUP BY service_name, error_count > 0";
  const ids = (await server.post("/api/v1/sql", { query })).rows.flat();
  assert.ok(ids.length > 10, `only ${ids.length} traces`);
  await withClient(context, CLIENTS[0], "HTTP", async (client) => {
    for (const [index, trace_id] of ids.entries()) {
      const { spans } = await call(client, "GetTrace", { trace_id });
      await call(client, "GetSpan", { trace_id, span_id: spans.at(-1).span_id });
      await call(client, "CompareTraces", { trace_id, other_trace_id: ids.at(index - 1) });
    }
  });
});
