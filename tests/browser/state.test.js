// A page shows the state that is in force: its filters, its live tail, and who is signed in.

import assert from "node:assert/strict";
import { test } from "node:test";
import { follow, matches, navigate, signIn, startTail, visitDemo, visitEmpty } from "./shared.js";
import { nanos, span, startServer, token } from "./support.js";

const READER = "a-reader-secret-long-enough";
const config = token(READER, ["read"]);

test("after Back, the controls show the filters that are in force", () =>
  visitDemo(async (page) => {
    for (const [path, label, value] of [
      ["/", "Service", "support"],
      ["/traces", "Outcome", "failed"],
    ]) {
      await page.goto(path);
      const menu = page.getByRole("combobox", { name: label, exact: true });
      await navigate(page, () => menu.selectOption(value));
      assert.equal(await menu.inputValue(), value);
      await page.goBack();
      assert.deepEqual([new URL(page.url()).search, await menu.inputValue()], ["", ""]);
    }
    await page.locator("[name=text]").fill("cracked");
    await follow(page, page.getByRole("button", { name: "Search" }));
    await page.goBack();
    assert.equal(await page.locator("[name=text]").inputValue(), "");
  }));

test("a tail outlasts a change of filter, and is not offered under a fixed end time", () =>
  visitEmpty(async (page, server) => {
    await page.goto("/traces");
    await startTail(page);
    await navigate(page, () => page.getByRole("combobox", { name: "Outcome" }).selectOption("failed"));
    await page.getByText("Live", { exact: true }).waitFor();
    await server.send([
      span({ id: 1, name: "broken", status: { code: 2 } }),
      span({ trace: 2, id: 1, name: "sound" }),
    ]);
    await page.getByRole("link", { name: "broken" }).waitFor();
    assert.equal(await matches(page), 1);

    await page.goto("/traces?live=1&end_time=2020-01-01T00:00:00Z");
    await page.getByText("The live tail is off").waitFor();
    assert.equal(await page.locator("#live").count(), 0);
    await follow(page, page.getByRole("link", { name: "Live tail" }));
    await page.getByText("Live", { exact: true }).waitFor();
    assert.equal(await matches(page), 2);
  }));

test("a tail shows a long run that ends after a page of newer ones began", () =>
  visitEmpty(async (page, server) => {
    await server.send(
      Array.from({ length: 60 }, (_, index) =>
        span({ trace: index + 2, id: 1, name: "short", start: 1000 + index }),
      ),
    );
    await page.goto("/traces");
    await startTail(page);
    await server.send([span({ id: 1, name: "long run", end: 5000 })]);
    await page.getByRole("link", { name: "long run" }).waitFor();
    assert.equal(await matches(page), 61);
  }));

test("the first page goes on waiting for spans when metrics come first", () =>
  visitEmpty(async (page, server) => {
    await page.goto("/");
    const metrics = [{ name: "queue", gauge: { dataPoints: [{ timeUnixNano: nanos(0), asInt: 1 }] } }];
    await server.post("/v1/metrics", { resourceMetrics: [{ scopeMetrics: [{ metrics }] }] });
    await page.locator("#waiting", { hasText: "1 data point" }).waitFor();
    await server.send([span({ id: 1, name: "first" })]);
    await page.getByRole("heading", { name: "Overview" }).waitFor();
  }));

test("a trailing space in a filter or a revision changes nothing", () =>
  visitDemo(async (page) => {
    for (const path of ["/traces?service_name=support", "/tool-calls?tool=issue_refund"]) {
      await page.goto(path);
      const count = await matches(page);
      assert.ok(count > 0);
      await page.goto(`${path}%20`);
      assert.equal(await matches(page), count);
    }
    await page.goto("/audit/decisions/release-change-1400");
    const revision = page.getByLabel("Revision");
    await revision.fill(`${await revision.inputValue()} `);
    await follow(page, page.getByRole("button", { name: "Check this revision" }));
    assert.match(await page.locator(".verdict h2").innerText(), /^Releasable/);
  }));

test("Back after a sign-in blames no token, and a typo ends no session", () =>
  visitEmpty(
    async (page) => {
      await page.goto("/status");
      await signIn(page, "a typo");
      await page.getByRole("alert").waitFor();
      await signIn(page, READER);
      await page.getByRole("heading", { name: "Status" }).waitFor();
      await page.goBack();
      await page.getByLabel("Token").waitFor();
      assert.equal(await page.getByRole("alert").count(), 0);

      await signIn(page, "another typo");
      await page.getByRole("alert").waitFor();
      await page.goto("/status");
      assert.equal(await page.locator("h1").innerText(), "Status");
    },
    { config },
  ));

test("two servers on one host keep their sessions apart", async (context) => {
  const otherReader = "another-secret-long-enough";
  const other = await startServer({ config: token(otherReader, ["read"]) });
  context.after(other.stop);
  await visitEmpty(
    async (page, server) => {
      const titleAt = async ({ url }) => {
        await page.goto(`${url}/status`);
        return page.locator("h1").innerText();
      };
      assert.match(await titleAt(server), /Sign in/);
      await signIn(page, READER);
      assert.match(await titleAt(other), /Sign in/);
      await signIn(page, otherReader);
      assert.deepEqual([await titleAt(server), await titleAt(other)], ["Status", "Status"]);
      await follow(page, page.getByRole("button", { name: "Sign out" }));
      assert.equal(await titleAt(server), "Status");
    },
    { config, origins: [other.url] },
  );
});

test("after a sign-out in another tab, the tail asks for a token", () => {
  const sender = "a-sender-secret-long-enough";
  return visitEmpty(
    async (page) => {
      await page.goto("/traces");
      await signIn(page, READER);
      await startTail(page);
      const tab = await page.context().newPage();
      await tab.goto("/status");
      await follow(tab, tab.getByRole("button", { name: "Sign out" }));
      const reply = await tab.request.post("/v1/traces", {
        headers: { authorization: `Bearer ${sender}` },
        data: { resourceSpans: [{ scopeSpans: [{ spans: [span({ id: 1, name: "late" })] }] }] },
      });
      assert.ok(reply.ok());
      await tab.close();
      await page.getByLabel("Token").waitFor();
    },
    { config: config + token(sender, ["ingest"]), statuses: [401] },
  );
});
