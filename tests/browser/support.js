// The real binary, a real Chromium, and OTLP to send between them.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const BINARY =
  process.env.SPANBOOK_BIN ?? fileURLToPath(new URL("../../target/debug/spanbook", import.meta.url));
/** It only keeps a failure from hanging. */
const PATIENCE_MS = 90_000;

export function launchBrowser(args = []) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = names
    .flatMap((name) => folders.map((folder) => join(folder, name)))
    .find(existsSync);
  assert.ok(executablePath, "there is no chromium on PATH");
  return chromium.launch({ executablePath, args });
}

/** Serves an empty temporary folder on free ports. */
export async function startServer({ flags = [], config } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "spanbook-browser-"));
  if (config) writeFileSync(join(folder, "spanbook.toml"), config);
  const addresses = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"];
  const child = spawn(BINARY, ["serve", "--data-dir", folder, ...addresses, ...flags], {
    env: { SPANBOOK_LOG: "warn", ...process.env },
    stdio: ["ignore", "ignore", "inherit"],
  });
  const exit = once(child, "exit");
  const kill = () => child.kill();
  process.on("exit", kill);
  const note = join(folder, "server.json");
  for (const deadline = Date.now() + PATIENCE_MS; !existsSync(note); await sleep(50)) {
    assert.ok(child.exitCode === null && Date.now() < deadline, "the server did not start");
  }
  const url = `http://${JSON.parse(readFileSync(note, "utf8")).http}`;
  const post = async (path, body) => {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) });
    assert.ok(reply.ok, await reply.clone().text());
    return reply.json();
  };
  return {
    url,
    post,
    row: async (query) => (await post("/api/v1/sql", { query })).rows[0],
    send: (spans, resource = { "service.name": "shop" }) =>
      post("/v1/traces", {
        resourceSpans: [{ resource: { attributes: keyValues(resource) }, scopeSpans: [{ spans }] }],
      }),
    /** Sends the requests that were recorded in a folder of `tests/data`. */
    async replay(recording, signals = ["traces", "logs", "metrics"]) {
      const folder = fileURLToPath(new URL(`../data/${recording}`, import.meta.url));
      for (const name of readdirSync(folder)
        .filter((name) => /^\d/.test(name))
        .sort()) {
        const [, signal, format] = name.split(".");
        if (!signals.includes(signal)) continue;
        const headers = { "content-type": format === "pb" ? "application/x-protobuf" : "application/json" };
        const body = readFileSync(join(folder, name));
        const reply = await fetch(`${url}/v1/${signal}`, { method: "POST", headers, body });
        assert.ok(reply.ok, await reply.text());
      }
    },
    async stop() {
      child.kill();
      const [status] = await exit;
      process.off("exit", kill);
      rmSync(folder, { recursive: true });
      assert.equal(status, 0);
    },
  };
}

/** Starts a server that stands for a webhook, an upstream or another site. It notes each path that it is asked for. */
export async function startSite(answer = (_request, response) => response.end()) {
  const paths = [];
  const site = createServer((request, response) => {
    paths.push(request.url);
    answer(request, response);
  });
  await once(site.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${site.address().port}`,
    paths,
    stop() {
      site.close();
      site.closeAllConnections();
    },
  };
}

/** Asks again and again until `holds` returns true. */
export async function until(holds) {
  for (const deadline = Date.now() + PATIENCE_MS / 3; !(await holds()); await sleep(50)) {
    assert.ok(Date.now() < deadline, `this never held: ${holds}`);
  }
}

/**
 * Runs `visit` on a new page. It fails on any console error, uncaught exception, dialog, or request to
 * another server. `statuses` are those of error pages that it means to open, and `origins` are the other
 * servers that it means to visit.
 */
export async function withPage(browser, server, visit, { statuses = [], origins = [], ...options } = {}) {
  // An animation would keep the browser drawing while a test waits.
  const defaults = { baseURL: server.url, locale: "en-US", reducedMotion: "reduce" };
  const context = await browser.newContext({ ...defaults, ...options });
  context.setDefaultTimeout(PATIENCE_MS / 3);
  const page = await context.newPage();
  const problems = [];
  page.on("console", (message) => {
    const isMeant = statuses.some((status) => message.text().includes(`status of ${status}`));
    if (message.type() === "error" && !isMeant) problems.push(`${page.url()}: ${message.text()}`);
  });
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => {
    if (![server.url, ...origins].includes(new URL(request.url()).origin)) problems.push(request.url());
  });
  try {
    await visit(page);
  } finally {
    await context.close();
  }
  assert.deepEqual(problems, []);
}

export const hexId = (number, digits) => number.toString(16).padStart(digits, "0");

export function keyValues(attributes) {
  const value = (plain) => (typeof plain === "number" ? { intValue: plain } : { stringValue: plain });
  return Object.entries(attributes).map(([key, plain]) => ({ key, value: value(plain) }));
}

const aMinuteAgo = Date.now() - 60_000;
export const nanos = (ms) => `${aMinuteAgo + ms}000000`;

/** Ids are small numbers, and times are milliseconds since a minute ago. */
export function span({ trace = 1, id, parent, start = 0, end = start + 100, attributes = {}, ...rest }) {
  return {
    traceId: hexId(trace, 32),
    spanId: hexId(id, 16),
    parentSpanId: parent && hexId(parent, 16),
    startTimeUnixNano: nanos(start),
    endTimeUnixNano: nanos(end),
    attributes: keyValues(attributes),
    ...rest,
  };
}

/** The attributes of a model call. */
export function modelCall(model, more = {}) {
  return {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": model,
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 100,
    ...more,
  };
}

/** The attributes of a tool call. */
export function toolCall(name, more = {}) {
  return { "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, ...more };
}

/** The attributes that hold a question and its answer. */
export function exchange(question, answer) {
  const message = (role, content) => JSON.stringify([{ role, parts: [{ type: "text", content }] }]);
  return {
    "gen_ai.input.messages": message("user", question),
    "gen_ai.output.messages": message("assistant", answer),
  };
}

/** A token's part of the configuration. */
export function token(secret, scopes, more = "") {
  return `[[token]]\nname = "${scopes.join("-")}"\nsecret = "${secret}"\nscopes = ${JSON.stringify(scopes)}\n${more}\n`;
}
