// A user's ways through the pages, on the demo's data. Numbers are checked against SQL.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { launchBrowser, startServer, withPage } from "./support.js";

let browser;
let server;
before(async () => {
  [browser, server] = await Promise.all([launchBrowser(), startServer({ flags: ["--demo"] })]);
});
after(() => Promise.all([browser.close(), server.stop()]));

const visit = (steps, options) => withPage(browser, server, steps, options);
const number = async (locator) => Number((await locator.innerText()).replace(/[^\d.]/g, ""));

async function follow(page, locator) {
  await Promise.all([page.waitForEvent("load"), locator.click()]);
}

test("the overview leads to the failed traces, a trace, and its spans", () =>
  visit(async (page) => {
    await page.goto("/");
    await page.getByText("These agents and their data are made up").waitFor();
    const [traces, failed] = await server.row("SELECT count(*), count_if(error_count > 0) FROM traces");
    const [cost] = await server.row("SELECT round(sum(cost_usd), 2) FROM llm_calls");
    const tile = (name) => page.locator(".tile", { has: page.getByText(name, { exact: true }) });
    assert.equal(await number(tile("Traces").locator("strong")), traces);
    assert.equal(await number(tile("With errors").locator("strong")), failed);
    assert.equal(await tile("Cost").locator("strong").innerText(), `≥ $${cost.toFixed(2)}`);

    await follow(page, tile("With errors"));
    assert.equal(await page.locator("#results tbody tr").count(), failed);
    await follow(page, page.locator(".row-link").first());
    assert.match(await page.getByLabel("Diagnosis").innerText(), /payments service did not answer/);
    const pane = page.getByLabel("The chosen span");
    assert.match(await pane.locator("h2").innerText(), /issue_refund/);

    await page.getByRole("treeitem", { name: /chat / }).first().click();
    await pane.locator(".user", { hasText: "Can I have my money back?" }).waitFor();
    assert.match(await pane.locator(".attachment").innerText(), /image\/jpeg/);
    assert.match(await pane.locator(".reasoning").innerText(), /The photo shows a crack/);
    await page.reload();
    assert.match(await pane.locator("h2").innerText(), /^chat /);
  }));

test("a bar and a row lead to exactly the traces behind them", () =>
  visit(async (page) => {
    await page.goto("/");
    const bar = page.locator(".chart").first().locator("a.column").last();
    const counts = await bar.locator(".key b").allTextContents();
    await follow(page, bar);
    assert.equal(await page.locator("#results tbody tr").count(), Number(counts[0]) + Number(counts[1]));

    await page.goto("/");
    await follow(page, page.getByRole("link", { name: "researcher", exact: true }));
    const [traces] = await server.row(
      "SELECT count(DISTINCT trace_id) FROM llm_calls WHERE agent_name = 'researcher'",
    );
    assert.equal(await page.locator("#results tbody tr").count(), traces);
  }));

test("filters live in the URL, and an empty result says what exists", () =>
  visit(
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
      assert.match(await page.getByRole("alert").innerText(), /start_time/);
    },
    { statuses: [400] },
  ));

test("the search box takes any id, whatever filters are set", () =>
  visit(async (page) => {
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
  visit(async (page) => {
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
  visit(async (page) => {
    await page.goto("/traces?service_name=support");
    const compare = page.getByRole("button", { name: "Compare" });
    await page.getByRole("checkbox").nth(0).check();
    assert.ok(await compare.isDisabled());
    await page.getByRole("checkbox").nth(1).check();
    await follow(page, compare);
    await page.getByText("first", { exact: true }).waitFor();
  }));

test("an agent that sent only logs has a transcript whose turns add up", () =>
  visit(async (page) => {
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
  visit(async (page) => {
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
  visit(
    async (page) => {
      await page.goto("/sql");
      await follow(page, page.locator(".examples a").first());
      assert.ok((await page.locator("#results tbody tr").count()) > 0);
      const run = async (query) => {
        await page.locator("#query").fill(query);
        await Promise.all([page.waitForEvent("load"), page.keyboard.press("Control+Enter")]);
      };
      await run("SELECT 6 * 7 AS answer, NULL AS nothing, '=1+1' AS formula");
      assert.deepEqual(await page.locator("#results td").allInnerTexts(), ["42", "NULL", "=1+1"]);
      const [download] = await Promise.all([
        page.waitForEvent("download"),
        page.getByText("Download CSV").click(),
      ]);
      assert.equal(readFileSync(await download.path(), "utf8"), "answer,nothing,formula\n42,,'=1+1\n");
      await run("DELETE FROM spans");
      assert.match(await page.getByRole("alert").innerText(), /read/);
    },
    { statuses: [400] },
  ));

test("times are in the viewer's zone, and the chosen theme is kept", () =>
  visit(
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

test("every kind of page is reached by links, and fits a phone", () =>
  visit(
    async (page) => {
      const kindOf = (link) =>
        link
          .replace(/[?#].*/, "")
          .replace(/^(\/traces|\/runs|\/conversations|\/audit\/decisions)\/.+/, "$1/ID");
      const found = new Map([["/", "/"]]);
      for (const link of found.values()) {
        assert.equal((await page.goto(link)).status(), 200, link);
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, link);
        const links = await page
          .locator('a[href^="/"]:not([download])')
          .evaluateAll((all) => all.map((a) => a.getAttribute("href")));
        for (const next of links) if (!found.has(kindOf(next))) found.set(kindOf(next), next);
      }
      const expected = `/ /audit /audit/chain /audit/decisions/ID /audit/gates /audit/releases /compare /connect
        /conventions /conversations /conversations/ID /runs /runs/ID /sql /status /traces /traces/ID`;
      assert.deepEqual([...found.keys()].sort(), expected.split(/\s+/));
    },
    { viewport: { width: 375, height: 700 } },
  ));
