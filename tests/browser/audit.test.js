// The audit's pages never draw as a pass what is stale, in conflict, absent or unchecked.

import assert from "node:assert/strict";
import { test } from "node:test";
import { follow, visitDemo, visitEmpty } from "./shared.js";

/** The events of a decision that is releasable at the revision r1. */
function history(id) {
  const event = (type, actor, detail) => ({
    decision_id: id,
    source_revision: "r1",
    event_type: type,
    actor,
    detail,
  });
  return [
    event("plan_created", "planner", { checks: [{ check_id: "tests", disposition: "selected" }] }),
    event("check_started", "ci", { check_id: "tests" }),
    event("check_finished", "ci", { check_id: "tests", result: "passed", evidence_ref: "tests.log" }),
    event("verdict_issued", "verifier", { verdict: "support" }),
  ];
}

test("a stale release leads to a refusal, and a stale or conflicting check is not green", () =>
  visitEmpty(async (page, server) => {
    const check = page.locator(".stages > section", { hasText: "2. Evidence" }).locator(".badge");
    const shown = async () => [await check.innerText(), await check.getAttribute("class")];
    await server.post("/api/v1/audit/events", history("d"));
    await server.post("/api/v1/audit/releases", { revision: "r2", actor: "deployer", decision_id: "d" });
    await page.goto("/audit/decisions/d");
    assert.deepEqual(await shown(), ["passed", "badge good"]);

    await page.goto("/audit/releases");
    await follow(page, page.getByRole("link", { name: "d", exact: true }));
    assert.equal(await page.locator(".verdict.bad h2").innerText(), "Not releasable at r2");
    assert.deepEqual(await shown(), ["passed but stale", "badge bad"]);

    const contrary = { ...history("d")[2], detail: { check_id: "tests", result: "failed" } };
    assert.equal((await page.request.post("/api/v1/audit/events", { data: [contrary] })).status(), 409);
    await page.goto("/audit/decisions/d");
    assert.deepEqual(await shown(), ["passed but in conflict", "badge bad"]);
  }));

test("no condition holds for a gate without an audited attempt", () =>
  visitEmpty(async (page, server) => {
    await server.post("/api/v1/audit/gates", { gate_name: "lint", attempt_id: "1", blocked: false });
    await page.goto("/audit/gates");
    const badges = await page
      .locator(".gate .entry", { hasText: "latest round," })
      .locator(".badge")
      .allInnerTexts();
    assert.deepEqual(badges, Array(3).fill("no audited attempt"));
    assert.equal(await page.locator(".gate header .badge").innerText(), "keep it");
  }));

test("a gate says which round it means, and why the earlier ones failed", () =>
  visitDemo(async (page) => {
    await page.goto("/audit/gates");
    const gate = page.locator(".gate", { hasText: "security-review" });
    assert.match(
      await gate.locator(".entry b", { hasText: "missed no real problem" }).innerText(),
      /latest round/,
    );
    assert.match(await gate.locator(".absent").innerText(), /all rounds/);
    for (const round of [1, 2]) {
      assert.match(await gate.locator(".why").innerText(), new RegExp(`Round ${round}\\b.*known cause`, "s"));
    }
  }));

test("the chain is intact only against a head that it holds", () =>
  visitDemo(
    async (page) => {
      await page.goto("/audit/chain");
      const head = await page.locator(".facts code").innerText();
      const check = async (text) => {
        await page.getByLabel("An earlier head").fill(text);
        await follow(page, page.getByRole("button", { name: "Check against it" }));
        return [await page.locator(".notice.good").count(), await page.locator(".notice.bad").count()];
      };
      assert.deepEqual(await check(head), [1, 0]);
      assert.deepEqual(await check("WRONG"), [0, 1]);
      assert.deepEqual(await check("0123456789abcdef".repeat(4)), [0, 1]);
    },
    { statuses: [400] },
  ));

test("the releases can be narrowed to the unaudited ones", () =>
  visitDemo(async (page, server) => {
    const [all, unaudited] = await server.row("SELECT count(*), count_if(NOT audited) FROM releases");
    assert.ok(0 < unaudited && unaudited < all);
    await page.goto("/audit/releases");
    assert.equal(await page.locator("tbody tr").count(), all);
    await follow(page, page.getByRole("link", { name: `Unaudited ${unaudited}` }));
    assert.deepEqual(await page.locator("tbody .badge").allInnerTexts(), Array(unaudited).fill("unaudited"));
  }));
