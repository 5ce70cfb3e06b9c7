// The real binary, a real Chromium, and OTLP to send between them.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const BINARY =
  process.env.SPANBOOK_BIN ?? fileURLToPath(new URL("../../target/debug/spanbook", import.meta.url));
/** It only keeps a failure from hanging. */
const PATIENCE_MS = 90_000;

export function launchBrowser() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = names
    .flatMap((name) => folders.map((folder) => join(folder, name)))
    .find(existsSync);
  assert.ok(executablePath, "there is no chromium on PATH");
  return chromium.launch({ executablePath });
}

/** Serves an empty temporary folder on free ports. */
export async function startServer({ flags = [], config } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "spanbook-browser-"));
  if (config) writeFileSync(join(folder, "spanbook.toml"), config);
  const addresses = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"];
  const child = spawn(BINARY, ["serve", "--data-dir", folder, ...addresses, ...flags], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  const exit = once(child, "exit");
  process.on("exit", () => child.kill());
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
    async stop() {
      child.kill();
      const [status] = await exit;
      rmSync(folder, { recursive: true });
      assert.equal(status, 0);
    },
  };
}

/**
 * Runs `visit` on a new page. It fails on any console error, uncaught exception, dialog, or request to
 * another server. `statuses` are those of error pages that it means to open.
 */
export async function withPage(browser, server, visit, { statuses = [], ...options } = {}) {
  const context = await browser.newContext({ baseURL: server.url, locale: "en-US", ...options });
  context.setDefaultTimeout(PATIENCE_MS / 3);
  const page = await context.newPage();
  const problems = [];
  page.on("console", (message) => {
    const isMeant = statuses.some((status) => message.text().includes(`status of ${status}`));
    if (message.type() === "error" && !isMeant) problems.push(`${page.url()}: ${message.text()}`);
  });
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.url().startsWith(server.url) || problems.push(request.url()));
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
