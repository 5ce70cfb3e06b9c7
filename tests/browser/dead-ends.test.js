// Every link leads somewhere, and every failure is a page that says what to do.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { follow, matches, navigate, runQuery, signIn, site, visitDemo, visitEmpty } from "./shared.js";
import { exchange, hexId, keyValues, modelCall, nanos, span, token, toolCall, until } from "./support.js";

test("a finding on a span, a log record or a data point has an example that shows it", () =>
  visitEmpty(async (page, server) => {
    const misspelt = (place) => ({ [`gen_ai.misspelt_on_${place}`]: "yes" });
    await server.send([
      span({ id: 1, name: "chat gpt-4o", attributes: modelCall("gpt-4o", misspelt("span")) }),
    ]);
    const record = (place, more) => ({
      timeUnixNano: nanos(0),
      attributes: keyValues(misspelt(place)),
      ...more,
    });
    const logRecords = [record("log"), record("lost_trace", { traceId: hexId(9, 32), spanId: hexId(9, 16) })];
    await server.post("/v1/logs", { resourceLogs: [{ scopeLogs: [{ logRecords }] }] });
    const metrics = [
      {
        name: "gen_ai.client.token.usage",
        unit: "{token}",
        histogram: { aggregationTemporality: 1, dataPoints: [record("point", { count: 1, sum: 5 })] },
      },
    ];
    await server.post("/v1/metrics", { resourceMetrics: [{ scopeMetrics: [{ metrics }] }] });

    await page.goto("/conventions");
    const findings = await page
      .locator(".finding")
      .evaluateAll((all) =>
        all.map((it) => [
          it.querySelector(":scope > div > p").textContent,
          it.querySelector(".number a").href,
        ]),
      );
    for (const place of ["span", "log", "lost_trace", "point"]) {
      assert.ok(
        findings.some(([message]) => message.includes(`misspelt_on_${place}`)),
        `${place}: ${findings}`,
      );
    }
    for (const [message, example] of findings) {
      assert.equal((await page.goto(example)).status(), 200, message);
      assert.ok(await page.locator(".entry", { hasText: message }).first().isVisible(), message);
    }
  }));

test("a session of log records offers no trace that does not exist", () =>
  visitEmpty(async (page, server) => {
    await server.replay("sessions/gemini-cli-content", ["logs"]);
    const [named] = await server.row("SELECT count(trace_id) FROM logs");
    assert.ok(named > 0, "the records must name traces");
    await page.goto("/conversations");
    assert.match(await page.locator("tbody tr").first().innerText(), /logs only/);
    await follow(page, page.locator(".row-link").first());
    await page.locator(".turn").first().waitFor();
    assert.deepEqual(
      await page.locator('main a[href^="/traces/"], main a[href*="conversation_id="]').allInnerTexts(),
      [],
    );
  }));

test("a failed tool shows in its turn, though no call follows it", () =>
  visitEmpty(async (page, server) => {
    const conversation = { "gen_ai.conversation.id": "chat" };
    await server.send([
      span({ id: 1, name: "agent", end: 500, attributes: conversation }),
      span({
        id: 2,
        parent: 1,
        name: "chat",
        attributes: modelCall("gpt-4o", exchange("Pay it.", "I will.")),
      }),
      span({
        id: 3,
        parent: 1,
        name: "pay",
        start: 200,
        attributes: toolCall("pay"),
        status: { code: 2, message: "the card was declined" },
      }),
    ]);
    await page.goto("/conversations/chat");
    assert.match(await page.locator(".turn .chat").innerText(), /Ran pay\s+failed.*the card was declined/s);
  }));

test("a mistyped path and a request over the token's rate are pages", () => {
  const [reader, limited] = ["a-reader-secret-long-enough", "a-limited-secret-long-enough"];
  return visitEmpty(
    async (page) => {
      await page.goto("/status");
      await signIn(page, reader);
      assert.equal((await page.goto("/tracse")).status(), 404);
      assert.equal(await page.locator("h1").innerText(), "Not found");
      await follow(page, page.getByRole("link", { name: "Traces" }));
      assert.equal(await matches(page), 0);

      await page.goto("/login");
      await signIn(page, limited);
      await until(async () => (await page.goto("/connect")).status() === 429);
      assert.equal(await page.locator("h1").innerText(), "Too many requests");
      assert.equal(await page.locator(".top").evaluate((bar) => getComputedStyle(bar).display), "flex");
    },
    {
      config: token(reader, ["read"]) + token(limited, ["read", "annotate"], "requests_per_second = 1"),
      statuses: [404, 429],
    },
  );
});

test("a failed download stays in the editor, a slow query can be cancelled, and Excel can read the CSV", () =>
  visitDemo(
    async (page) => {
      await page.goto("/sql");
      const [editor, download] = [page.locator("#query"), page.getByRole("button", { name: "Download CSV" })];
      await editor.fill("SELECT nonsense");
      await download.click();
      assert.match(await page.getByRole("alert").innerText(), /nonsense/);
      assert.deepEqual(
        [new URL(page.url()).pathname, await editor.inputValue()],
        ["/sql", "SELECT nonsense"],
      );

      await editor.fill("SELECT sum(hash(n)) FROM range(1000000000000) numbers(n)");
      await page.getByRole("button", { name: "Run", exact: true }).click();
      assert.match(await page.locator("#progress").innerText(), /^Running/);
      await page.getByRole("button", { name: "Cancel" }).click();
      assert.equal(await page.locator("#progress").innerText(), "Cancelled");

      await runQuery(page, "SELECT 'Zoë' AS name");
      assert.equal(await page.locator("#results td").innerText(), "Zoë");
      const [file] = await Promise.all([page.waitForEvent("download"), download.click()]);
      assert.equal(readFileSync(await file.path(), "utf8"), "\ufeffname\nZoë\n");
    },
    { statuses: [400] },
  ));

test("a pager reaches the first, the previous, the next and the last page", () =>
  visitDemo(async (page, server) => {
    for (const [path, view] of [
      ["/traces", "traces"],
      ["/model-calls", "llm_calls"],
      ["/conversations", "conversations"],
    ]) {
      const [total] = await server.row(`SELECT count(*) FROM ${view}`);
      const rows = () => page.locator(".row-link").evaluateAll((all) => all.map((it) => it.href));
      const turn = async (name) => {
        await follow(page, page.locator(".pager").getByRole("link", { name }));
        return rows();
      };
      await page.goto(path);
      const first = await rows();
      const second = await turn("Next");
      assert.equal(new Set([...first, ...second]).size, 2 * first.length, path);
      assert.deepEqual(await turn("Previous"), first);
      assert.equal((await turn("Last")).length, total % first.length || first.length, path);
      const count = total.toLocaleString("en-US");
      assert.match(
        await page.locator(".pager").innerText(),
        new RegExp(`to ${count} of ${count}\\s+First\\s+Previous$`),
      );
      assert.deepEqual(await turn("First"), first);
    }
  }));

test("the search box finds a span's id, a span's name and a service", () =>
  visitDemo(async (page, server) => {
    const [trace, id] = await server.row(
      "SELECT trace_id, span_id FROM tool_calls WHERE tool_name = 'issue_refund' LIMIT 1",
    );
    await page.goto("/connect");
    for (const [text, path] of [
      [id, `/traces/${trace}?span=${id}`],
      ["agent.run", "/traces?operation_name=agent.run"],
      ["docs-site", "/traces?service_name=docs-site"],
    ]) {
      await page.locator("#find").fill(text);
      await navigate(page, () => page.keyboard.press("Enter"));
      assert.equal(page.url(), server.url + path);
    }
  }));

test("an upstream that has never answered is not green", async (context) => {
  const upstream = await site(context, () => {});
  await visitEmpty(
    async (page) => {
      await page.goto("/status");
      const badge = page.getByRole("row", { name: /vendor/ }).locator(".badge");
      assert.equal(await badge.innerText(), "has never answered");
      assert.doesNotMatch(await badge.getAttribute("class"), /good/);
    },
    { config: `[[upstream]]\nname = "vendor"\nendpoint = "${upstream.url}"\n` },
  );
});

test("messages call a filter what the form calls it", () =>
  visitDemo(
    async (page) => {
      for (const [path, label] of [
        ["/traces?service_name=nobody", "Service"],
        ["/traces?service_name=invoices&user_id=customer-141", "User"],
        ["/traces?min_cost_usd=much", "Least cost in USD"],
        ["/model-calls?end_time=soon", "To"],
        ["/?start_time=soon", "From"],
      ]) {
        await page.goto(path);
        const message = await page.locator(".empty, [role=alert]").innerText();
        assert.ok(message.includes(`“${label}”`) && !/\w_\w/.test(message), `${path}: ${message}`);
      }
    },
    { statuses: [400] },
  ));
