// The pages work at a phone's width, and without a mouse.

import assert from "node:assert/strict";
import { test } from "node:test";
import { navigate, visitDemo } from "./shared.js";

const PHONE = { viewport: { width: 375, height: 700 } };

/** Whether an element shows whole, with no scrolling sideways. */
async function assertInSight(locator) {
  const box = await locator.boundingBox();
  assert.ok(
    box?.width > 0 && box.x >= 0 && box.x + box.width <= PHONE.viewport.width,
    `${locator} at ${locator.page().url()}: ${JSON.stringify(box)}`,
  );
}

test("every kind of page is reached by links, and fits a phone", () =>
  visitDemo(async (page) => {
    const kindOf = (link) =>
      link
        .replace(/[?#].*/, "")
        .replace(/^(\/traces|\/runs|\/problems|\/conversations|\/audit\/decisions)\/.+/, "$1/ID");
    const found = new Map([["/", "/"]]);
    for (const link of found.values()) {
      assert.equal((await page.goto(link)).status(), 200, link);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, link);
      const links = await page
        .locator('a[href^="/"]:not([download], :has(img))')
        .evaluateAll((all) => all.map((a) => a.getAttribute("href")));
      for (const next of links) if (!found.has(kindOf(next))) found.set(kindOf(next), next);
    }
    const expected = `/ /alerts /audit /audit/chain /audit/decisions/ID /audit/gates /audit/releases /compare /connect
        /conventions /conventions/example /conversations /conversations/ID /cost /model-calls /problems /problems/ID
        /runs /runs/ID /sql /status /tool-calls /traces /traces/ID /versions`;
    assert.deepEqual([...found.keys()].sort(), expected.split(/\s+/));
  }, PHONE));

test("on a phone, lists keep their times, releases their revisions, and a comparison both sides", () =>
  visitDemo(async (page, server) => {
    for (const path of "/traces /conversations /runs /model-calls /tool-calls /problems /audit /audit/releases".split(
      " ",
    )) {
      await page.goto(path);
      await assertInSight(page.locator("tbody tr").first().locator("time:visible"));
    }
    const [revisions] = await server.row("SELECT list(revision ORDER BY revision) FROM releases");
    const cells = page.locator("tbody td:first-child");
    assert.deepEqual((await cells.allInnerTexts()).sort(), revisions);
    await assertInSight(cells.first());
    assert.ok(await cells.evaluateAll((all) => all.every((it) => it.scrollWidth <= it.clientWidth)));

    const [one, other] = await server.row(
      "SELECT min(trace_id), max(trace_id) FROM traces WHERE service_name = 'support'",
    );
    await page.goto(`/compare?trace=${one}&trace=${other}`);
    for (const side of [0, 1]) {
      await assertInSight(page.getByRole("row", { name: /^Cost/ }).locator("td").nth(side));
      await assertInSight(page.locator(".pair").last().locator("td.wrap").nth(side));
    }
  }, PHONE));

test("arrow keys step through a filter's menu, and only Enter applies it", () =>
  visitDemo(async (page) => {
    for (const [path, name] of [
      ["/traces", "outcome"],
      ["/", "service_name"],
    ]) {
      await page.goto(path);
      const searches = [];
      page.on(
        "request",
        (request) => request.isNavigationRequest() && searches.push(new URL(request.url()).search),
      );
      const menu = page.locator(`select[name=${name}]`);
      const second = await menu.locator("option").nth(2).getAttribute("value");
      await menu.focus();
      await page.keyboard.press("ArrowDown");
      await page.keyboard.press("ArrowDown");
      assert.ok(await menu.evaluate((it) => it === document.activeElement));
      await navigate(page, () => page.keyboard.press("Enter"));
      assert.deepEqual(searches, [`?${name}=${second}`]);
    }
  }));

test("a chart is one stop for Tab, and the arrow keys move between its bars", () =>
  visitDemo(async (page) => {
    await page.goto("/");
    const chart = page.getByRole("figure", { name: "Traces" });
    const stop = chart.locator('a.bar:not([tabindex="-1"])');
    assert.equal(await stop.count(), 1);
    const second = await chart
      .locator("a.bar")
      .nth(1)
      .evaluate((bar) => bar.href);
    await stop.focus();
    await page.keyboard.press("Home");
    await page.keyboard.press("ArrowRight");
    assert.equal(await stop.locator(".tip").evaluate((tip) => getComputedStyle(tip).opacity), "1");
    await navigate(page, () => page.keyboard.press("Enter"));
    assert.equal(page.url(), second);
  }));
