// A user's ways through the pages, on the demo's data. Numbers are checked against SQL.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fact, follow, number, runQuery, visitDemo } from "./shared.js";
import { until } from "./support.js";

test("the overview leads to the failed traces, a trace, and its spans", () =>
  visitDemo(async (page, server) => {
    await page.goto("/");
    await page.getByText("These agents and their data are made up").waitFor();
    const [traces, failed] = await server.row("SELECT count(*), count_if(outcome = 'failed') FROM traces");
    const [cost] = await server.row("SELECT round(sum(cost_usd), 2) FROM llm_calls");
    const tile = (name) => page.locator(".tile", { has: page.getByText(name, { exact: true }) });
    assert.equal(await number(tile("Traces").locator("strong")), traces);
    assert.equal(await number(tile("Failed").locator("strong")), failed);
    assert.equal(await tile("Cost").locator("strong").innerText(), `≥ $${cost.toFixed(2)}`);

    await follow(page, tile("Failed"));
    assert.equal(await page.locator("#results tbody tr").count(), failed);
    await follow(
      page,
      page.locator("#results tr", { hasText: "payments service" }).locator(".row-link").first(),
    );
    assert.match(await page.getByLabel("Diagnosis").innerText(), /payments service did not answer/);
    const pane = page.getByLabel("The chosen span");
    assert.match(await pane.locator("h2").innerText(), /issue_refund/);

    await page.getByRole("treeitem", { name: /chat / }).first().click();
    await pane.locator(".user", { hasText: "Can I have my money back?" }).waitFor();
    assert.match(await pane.locator(".attachment").innerText(), /image\/png/);
    await pane.locator(".thumbnails img").scrollIntoViewIfNeeded();
    await pane.locator(".thumbnails img").evaluate((image) => image.decode());
    assert.match(await pane.locator(".reasoning").innerText(), /The photo shows a crack/);
    await page.reload();
    assert.match(await pane.locator("h2").innerText(), /^chat /);
  }));

test("a click on the red part of a bar, or on a row, leads to exactly the traces behind them", () =>
  visitDemo(async (page, server) => {
    await page.goto("/");
    const column = page
      .getByRole("figure", { name: "Traces" })
      .locator(".column:has([data-part=failed])")
      .last();
    const failed = Number(await column.locator("[data-measure=failed]").textContent());
    await follow(page, column.locator("svg a[data-part=failed]"));
    assert.deepEqual(
      await page.locator("#results tbody .badge.bad").allInnerTexts(),
      Array(failed).fill("failed"),
    );
    assert.equal(await page.locator("#results tbody tr").count(), failed);

    await page.goto("/");
    await follow(page, page.getByRole("link", { name: "researcher", exact: true }));
    const [traces] = await server.row(
      "SELECT count(DISTINCT trace_id) FROM llm_calls WHERE agent_name = 'researcher'",
    );
    assert.equal(await page.locator("#results tbody tr").count(), traces);
  }));

test("filters live in the URL, and an empty result says what exists", () =>
  visitDemo(
    async (page) => {
      await page.goto("/traces");
      await page.getByText("More filters").click();
      await page.getByLabel("Tool", { exact: true }).fill("web_serch");
      await follow(page, page.getByRole("button", { name: "Search" }));
      assert.equal(new URL(page.url()).search, "?tool=web_serch");
      await follow(page, page.getByRole("link", { name: "web_search", exact: true }));
      assert.match(await page.locator(".row-link").first().innerText(), /research-lead/);

      const reply = await page.goto("/traces?start_time=soon");
      assert.equal(reply.status(), 400);
      assert.match(await page.getByRole("alert").innerText(), /From/);
    },
    { statuses: [400] },
  ));

test("the search box takes any id, whatever filters are set", () =>
  visitDemo(async (page, server) => {
    const [trace, conversation] = await server.row(
      "SELECT trace_id, conversation_id FROM traces WHERE service_name = 'support' LIMIT 1",
    );
    for (const [text, path] of [
      [trace.slice(0, 10).toUpperCase(), `/traces/${trace}`],
      [conversation, `/conversations/${conversation}`],
      ["change-1400", "/runs/change-1400"],
      ["release-change-1400", "/audit/decisions/release-change-1400"],
      ["cracked", "/traces?text=cracked"],
    ]) {
      await page.goto("/traces?service_name=invoices&status=error");
      await page.keyboard.press("/");
      await page.keyboard.type(text);
      await page.keyboard.press("Enter");
      await page.waitForURL(server.url + path);
    }
  }));

test("the waterfall marks a lost span, and folds by keyboard", () =>
  visitDemo(async (page) => {
    await page.goto("/traces?history_complete=false");
    await page.keyboard.press("j");
    await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
    assert.match(await page.locator(".gap").innerText(), /Missing span/);
    const rows = page.getByRole("treeitem");
    const unfolded = await rows.count();
    await rows.first().focus();
    await page.keyboard.press("ArrowLeft");
    assert.equal(await rows.count(), await page.locator('[aria-level="1"]').count());
    await page.keyboard.press("ArrowRight");
    assert.equal(await rows.count(), unfolded);
    await page.keyboard.press("ArrowDown");
    await page.locator("#span h2", { hasText: "ChatCompletion" }).waitFor();

    await page.getByRole("button", { name: "Critical path" }).click();
    const faded = page.locator(".row:not(.critical) .label").first();
    assert.equal(await faded.evaluate((label) => getComputedStyle(label).opacity), "0.3");
  }));

test("two ticked traces are compared", () =>
  visitDemo(async (page) => {
    await page.goto("/traces?service_name=support");
    const compare = page.getByRole("button", { name: "Compare" });
    await page.getByRole("checkbox").nth(0).check();
    assert.ok(await compare.isDisabled());
    await page.getByRole("checkbox").nth(1).check();
    await follow(page, compare);
    await page.getByText("first", { exact: true }).waitFor();
  }));

test("an agent that sent only logs has a transcript whose turns add up", () =>
  visitDemo(async (page, server) => {
    const [id, cost] = await server.row(
      "SELECT conversation_id, cost_usd FROM conversations WHERE trace_count = 0 LIMIT 1",
    );
    await page.goto(`/conversations/${id}`);
    assert.match(await page.locator(".turn").last().innerText(), /Run the whole suite.*All 214 tests pass/s);
    const costs = await page.locator(".turn dl > :last-child dd").allInnerTexts();
    assert.equal(costs.length, 3);
    const sum = costs.reduce((sum, text) => sum + Number(text.slice(1)), 0);
    assert.ok(Math.abs(sum - cost) < cost / 100, `${costs} against ${cost}`);
  }));

test("the audit gives the reason for a refusal, and judges each gate", () =>
  visitDemo(async (page, server) => {
    await page.goto("/audit");
    await follow(page, page.locator(".row-link").first());
    assert.match(await page.locator(".verdict").innerText(), /Not releasable.*missing.*migration-dry-run/s);
    await page.getByText("never ran", { exact: true }).waitFor();
    await follow(page, page.locator('.meta a[href^="/traces/"]'));
    assert.match(
      await page.locator("#waterfall").innerText(),
      /plan created.*unit-tests passed.*verdict: support/s,
    );

    await page.goto("/audit/decisions/release-change-1400");
    assert.match(await page.locator(".verdict h2").innerText(), /^Releasable/);
    await page.getByLabel("Revision").fill("another");
    await follow(page, page.getByRole("button", { name: "Check this revision" }));
    assert.match(await page.locator(".verdict").innerText(), /Not releasable.*stale/s);

    await page.goto("/audit/gates");
    for (const [name, advice] of [
      ["test-suite", "may be retired"],
      ["security-review", "keep it"],
    ]) {
      const gate = page.locator(".gate", { hasText: name });
      const counts = await server.row(
        `SELECT both_passed, audit_false_block, audit_missed, both_blocked FROM gate_disagreements WHERE gate_name = '${name}'`,
      );
      assert.deepEqual((await gate.locator(".quadrants strong").allInnerTexts()).map(Number), counts);
      assert.equal(await gate.locator("header .badge").innerText(), advice);
    }
  }));

test("the console runs a query, downloads it, and refuses a write", () =>
  visitDemo(
    async (page) => {
      await page.goto("/sql");
      await follow(page, page.locator(".examples a").first());
      assert.ok((await page.locator("#results tbody tr").count()) > 0);
      await runQuery(page, "SELECT 6 * 7 AS answer, NULL AS nothing, '=1+1' AS formula");
      assert.deepEqual(await page.locator("#results td").allInnerTexts(), ["42", "NULL", "=1+1"]);
      const [download] = await Promise.all([
        page.waitForEvent("download"),
        page.getByText("Download CSV").click(),
      ]);
      assert.equal(readFileSync(await download.path(), "utf8"), "\ufeffanswer,nothing,formula\n42,,'=1+1\n");
      await runQuery(page, "DELETE FROM spans");
      assert.match(await page.getByRole("alert").innerText(), /read/);
    },
    { statuses: [400] },
  ));

test("times are in the viewer's zone, and the chosen theme is kept", () =>
  visitDemo(
    async (page) => {
      await page.goto("/traces?end_time=2020-01-01T00:00:00Z");
      assert.match(await page.locator(".chip time").innerText(), /Jan 1, 2020.*05:45:00/);
      const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
      const light = await background();
      await page.locator("#theme").click();
      await page.reload();
      assert.notEqual(await background(), light);
    },
    { timezoneId: "Asia/Kathmandu" },
  ));

test("what is broken is one click from the overview", () =>
  visitDemo(async (page, server) => {
    await page.goto("/");
    await follow(
      page,
      page
        .getByLabel("Needs attention")
        .getByRole("link", { name: /New problem/ })
        .first(),
    );
    assert.match(await page.locator("h1").innerText(), /issue_refund.*payments service did not answer/);
    assert.match(await page.locator(".example").innerText(), /Can I have my money back/);
    const [failures] = await server.row(
      "SELECT count(*) FROM tool_calls WHERE tool_name = 'issue_refund' AND is_error",
    );
    assert.equal(await number(fact(page, "Occurrences")), failures);
  }));

test("the release that did it, and its change to the prompt, are two clicks from the overview", () =>
  visitDemo(async (page) => {
    await page.goto("/");
    await follow(page, page.getByLabel("Needs attention").getByRole("link", { name: /issue_refund/ }));
    await page.getByText(/first occurred in version 2\.4\.0/).waitFor();
    await follow(page, page.getByRole("link", { name: "Compare the two" }));
    assert.match(
      await page.locator(".verdict").innerText(),
      /2\.4\.0 is worse than 2\.3\.1.*cost about \$\d/s,
    );
    assert.match(await page.locator(".diff ins").innerText(), /It is now/);
    await page.getByRole("link", { name: /issue_refund/ }).waitFor();
  }));

test("what it costs and why is one click from the overview, and an example is the second", () =>
  visitDemo(async (page) => {
    await page.goto("/");
    await follow(page, page.getByLabel("Needs attention").getByRole("link", { name: /The cost rose/ }));
    assert.match(await page.getByLabel("Causes").innerText(), /cache\s+\+\$\d/);
    assert.match(await page.getByLabel("Versions").locator("tbody tr").first().innerText(), /^2\.4\.0/);
    assert.ok((await page.getByLabel("Coding agents").locator("tbody tr").count()) > 0);
    await follow(page, page.getByLabel("Savings").getByRole("link", { name: "See an example" }).first());
    await page
      .getByRole("figure", { name: /^Context/ })
      .locator("a.mark span")
      .first()
      .click();
    await page.locator("#span .diff ins", { hasText: "It is now" }).waitFor();
  }));

test("an alert that fires leads to its delivery and its rule", () =>
  visitDemo(async (page, server) => {
    await until(async () => (await server.row("SELECT count(delivered_at) FROM alerts"))[0] > 0);
    await page.goto("/");
    await follow(page, page.getByLabel("Needs attention").getByRole("link", { name: /spend fires/ }));
    assert.match(await page.locator("#results tbody").innerText(), /spend for support.*firing.*\ndelivered/s);
    await follow(page, page.getByRole("link", { name: "Run it in SQL" }));
    assert.equal(await page.locator("#results td").first().innerText(), "support");
  }));
