// Pages on a store that starts empty: the first span, the live tail, a trace that grows, and tokens.

import assert from "node:assert/strict";
import { test } from "node:test";
import { signIn, startTail, visitEmpty } from "./shared.js";
import { hexId, span, token } from "./support.js";

test("the first page shows how to connect, and changes when a span comes", () =>
  visitEmpty(async (page, server) => {
    await page.goto("/");
    await page.getByText(`OTEL_EXPORTER_OTLP_ENDPOINT=${server.url}`).first().waitFor();
    await server.send([span({ id: 1, name: "first" })]);
    await page.getByRole("heading", { name: "Overview" }).waitFor();
    assert.deepEqual(await page.locator(".tile strong [data-measure]").allInnerTexts(), [
      "1",
      "0",
      "100 ms",
      "–",
      "–",
      "–",
    ]);
  }));

test("the live tail adds the traces that pass the filters, and follows late spans", () =>
  visitEmpty(async (page, server) => {
    await page.goto("/traces?service_name=shop");
    await startTail(page);
    await server.send([span({ trace: 1, id: 1, name: "elsewhere" })], { "service.name": "other" });
    await server.send([span({ trace: 2, id: 1, name: "checkout" })]);
    await page.getByRole("link", { name: "checkout" }).waitFor();
    await server.send([span({ trace: 2, id: 2, parent: 1, name: "pay", status: { code: 2 } })]);
    await page.getByText("1 error").waitFor();
    assert.deepEqual(await page.locator(".row-link").allInnerTexts(), ["checkout"]);
  }));

test("a long trace opens at its failure, and folds", () =>
  visitEmpty(async (page, server) => {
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

test("an open trace updates by itself, and keeps the chosen span", () =>
  visitEmpty(async (page, server) => {
    await server.send(["plan", "search"].map((name, index) => span({ id: index + 2, parent: 1, name })));
    await page.goto(`/traces/${hexId(1, 32)}`);
    assert.match(await page.locator("h1").innerText(), /running/);
    await page.getByRole("treeitem", { name: /search/ }).click();
    await page.getByLabel("Comment").fill("half a thought");
    await server.send([span({ id: 1, name: "agent", status: { code: 2, message: "out of budget" } })]);
    await page.getByRole("heading", { name: "agent failed" }).waitFor();
    assert.equal(await page.getByRole("treeitem").count(), 3);
    assert.match(await page.getByLabel("Diagnosis").innerText(), /out of budget/);
    assert.match(await page.getByRole("treeitem", { selected: true }).innerText(), /search/);
    assert.equal(await page.getByLabel("Comment").inputValue(), "half a thought");
  }));

test("with tokens, it asks for one and then goes where it was asked to", () => {
  const [reader, sender] = ["reader;secret=100%-long", "sender-secret-long-enough"];
  const config = token(reader, ["read"]) + token(sender, ["ingest"]);
  return visitEmpty(
    async (page, server) => {
      await page.goto("/traces?status=error");
      await signIn(page, sender);
      assert.match(await page.getByRole("alert").innerText(), /lacks the scope read/);
      await signIn(page, reader);
      assert.equal(page.url(), `${server.url}/traces?status=error`);
      assert.equal(await page.evaluate(() => document.cookie), "");
      await startTail(page);
      await page.getByRole("button", { name: "Sign out" }).click();
      await page.getByLabel("Token").waitFor();
      await page.goto("/status");
      assert.equal(new URL(page.url()).pathname, "/login");
    },
    { config },
  );
});
