// Every number leads to exactly what it counts, and says what it seems to say.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fact, follow, matches, number, visitDemo, visitEmpty } from "./shared.js";
import { hexId, modelCall, nanos, span, toolCall } from "./support.js";

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const instant = (ms) => new Date(Number(nanos(ms).slice(0, -6))).toISOString();

/**
 * Runs in the overview. It fetches the page behind each number, bar, part of a bar and row, and returns how many of
 * each it followed and all that did not agree.
 */
async function followEveryLink() {
  const PAGE_ROWS = 50;
  const OUTCOMES = ["ok", "failed", "recovered", "stalled", "waiting", "running"];
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const whole = (text) => Number(text.replaceAll(",", ""));
  const faults = [];
  const followed = { numbers: 0, bars: 0, parts: 0, rows: 0 };
  /** For each address, the measures that its page must show. */
  const claims = new Map();
  const claim = (link, measure, text) => {
    const href = link.getAttribute("href");
    claims.set(href, [...(claims.get(href) ?? []), [measure, text]]);
  };

  for (const shown of all("main [data-measure]")) {
    const [link, { measure }] = [shown.closest("a[href]"), shown.dataset];
    if (!link) {
      faults.push(`${measure} ${shown.textContent} is no link`);
      continue;
    }
    // The link of a number of errors or of one outcome must list those and nothing else.
    const isSubset = !link.matches(".bar") && ["errors", ...OUTCOMES].includes(measure);
    if (isSubset) claim(link, "count", shown.textContent);
    if (!isSubset || shown.textContent !== "0") claim(link, measure, shown.textContent);
    followed.numbers++;
  }
  // A number without a measure would escape the comparison.
  for (const place of all(".tile strong, .tile small, td.number, a.bar .key b")) {
    if (/\d/.test(place.textContent) && !place.querySelector("[data-measure]") && place.textContent !== "0") {
      faults.push(`${place.outerHTML} cannot be followed`);
    }
  }
  for (const bar of all("a.bar")) {
    const outcomes = all("[data-measure]", bar).filter((it) => OUTCOMES.includes(it.dataset.measure));
    const sum = outcomes.reduce((sum, it) => sum + whole(it.textContent), 0);
    if (outcomes.length > 0) claim(bar, "count", sum.toLocaleString("en-US"));
    if (!bar.querySelector("[data-measure]")) faults.push(`the bar ${bar.href} has no number`);
    for (const outcome of outcomes.filter((it) => it.textContent !== "0")) {
      const part = bar.parentElement.querySelector(`svg a[data-part="${outcome.dataset.measure}"]`);
      claim(part, "count", outcome.textContent);
      claim(part, outcome.dataset.measure, outcome.textContent);
      followed.parts++;
    }
    followed.bars++;
  }
  if (followed.parts !== all("svg a[data-part]").length) faults.push("a part of a bar has no number");
  for (const name of all(".breakdown .row-link")) {
    const counts = all("a > [data-measure=count]", name.closest("tr"));
    claim(name, "count", counts.find((it) => it.parentElement.pathname === name.pathname).textContent);
    followed.rows++;
  }

  const waiting = [...claims];
  const work = async () => {
    while (waiting.length > 0) {
      const [href, expected] = waiting.pop();
      const reply = await fetch(href);
      const list = new DOMParser().parseFromString(await reply.text(), "text/html");
      const total = (measure) => list.querySelector(`#totals [data-measure="${measure}"]`)?.textContent;
      if (!reply.ok || !total("count")) {
        faults.push(`${href} answers ${reply.status}, with no count`);
        continue;
      }
      for (const [measure, text] of expected) {
        // A list leaves out the outcomes that it does not have, and the measures that are unknown.
        const found = total(measure) ?? (OUTCOMES.includes(measure) ? "0" : "–");
        if (found !== text) faults.push(`${measure} is ${text}, but ${found} at ${href}`);
      }
      const rows = all("#results tbody tr", list).length;
      if (rows !== Math.min(whole(total("count")), PAGE_ROWS))
        faults.push(`${href} counts ${total("count")}, but lists ${rows}`);
    }
  };
  await Promise.all([work(), work(), work()]);
  return { faults, followed: { ...followed, pages: claims.size } };
}

/** `least` keeps the test from passing on an overview that has lost its links. */
async function checkOverview(page, path, least) {
  await page.goto(path);
  const { faults, followed } = await page.evaluate(followEveryLink);
  assert.deepEqual(faults, [], path);
  for (const [kind, count] of Object.entries(least)) {
    assert.ok(followed[kind] >= count, `${path} has too few ${kind}: ${JSON.stringify(followed)}`);
  }
  return JSON.stringify(followed);
}

test("every number and bar of the demo's overview agrees with the page that it opens", (context) =>
  visitDemo(async (page) => {
    context.diagnostic(
      await checkOverview(page, "/", { numbers: 700, bars: 200, parts: 40, rows: 15, pages: 300 }),
    );
    const filtered = "/?service_name=support&environment=demo&version=2.4.0";
    context.diagnostic(
      await checkOverview(page, filtered, { numbers: 200, bars: 60, parts: 15, rows: 4, pages: 80 }),
    );
  }));

test("the numbers of what needs attention, and the marks of releases, agree with their pages", () =>
  visitDemo(async (page) => {
    await page.goto("/");
    const items = await page
      .locator(".attention > a")
      .evaluateAll((all) => all.map((it) => [it.textContent, it.href]));
    const mark = await page.locator("a.mark").first().getAttribute("href");
    const open = async (pattern, check) => {
      const found = items.filter(([text]) => pattern.test(text));
      assert.ok(found.length > 0, `nothing matches ${pattern}`);
      for (const [text, href] of found) {
        await page.goto(href);
        await check(text.match(pattern).slice(1));
      }
    };
    await open(/(\d+) occurrences?(?:, (\d+) failed)?/, async ([occurrences, failed = "0"]) => {
      assert.equal(await fact(page, "Occurrences").innerText(), occurrences);
      assert.equal(await fact(page, "Failed traces").innerText(), failed);
      assert.equal(await page.locator("#results tbody tr").count(), Number(occurrences));
    });
    await open(/New problems.*See all (\d+)/, async ([count]) => {
      assert.equal(await page.locator(".row-link").count(), Number(count));
    });
    await open(/rose from ([≥ $\d.]+) to ([≥ $\d.]+) in/, async ([before, now]) => {
      assert.deepEqual((await page.locator(".tile strong").allInnerTexts()).slice(0, 2), [now, before]);
    });
    await open(/(its failure rate.*)/, async ([words]) => {
      assert.ok((await page.locator(".verdict").innerText()).includes(words), words);
    });
    await page.goto(mark);
    assert.match(await page.locator(".verdict h2").innerText(), /2\.4\.0 is worse than 2\.3\.1/);
  }));

test("a call counts when it began, though its trace began earlier, and a dated model is one row", () =>
  visitEmpty(async (page, server) => {
    const resource = (version, environment) => ({
      "service.name": "shop",
      "service.version": version,
      "deployment.environment.name": environment,
    });
    const agent = { "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "buyer" };
    const root = (trace, start) => span({ trace, id: 1, name: "run", start, end: 0, attributes: agent });
    const step = (trace, id, start, attributes, code = 0) =>
      span({ trace, id, parent: 1, name: "step", start, attributes, status: { code } });
    await server.send(
      [
        root(1, -5 * HOUR),
        step(1, 2, -4 * HOUR, modelCall("gpt-4o")),
        step(1, 3, -40 * MINUTE, modelCall("gpt-4o-2024-08-06")),
        step(1, 4, -39 * MINUTE, toolCall("pay"), 2),
        step(1, 5, -38 * MINUTE, toolCall("pay")),
      ],
      resource("1", "prod"),
    );
    await server.send(
      [
        root(2, -20 * MINUTE),
        step(2, 2, -20 * MINUTE, modelCall("gpt-4o"), 2),
        step(2, 3, -10 * MINUTE, modelCall("gpt-4o-mini")),
        step(2, 4, -9 * MINUTE, toolCall("look_up")),
        span({
          trace: 3,
          id: 1,
          parent: 9,
          name: "left behind",
          start: -30 * MINUTE,
          attributes: modelCall("home-made"),
        }),
      ],
      resource("2", "staging"),
    );
    await server.send([step(2, 5, -8 * MINUTE, modelCall("gpt-4o-mini"))], { "service.name": "worker" });

    const period = `/?start_time=${instant(-HOUR)}`;
    await checkOverview(page, period, { numbers: 60, bars: 15, parts: 2, rows: 6 });
    const tile = (name) => page.locator(".tile", { has: page.getByText(name, { exact: true }) });
    assert.deepEqual(await tile("Traces").locator("[data-measure]").allInnerTexts(), ["2", "5"]);
    await page.getByLabel("Needs attention").getByText("1 run has stalled").waitFor();
    const models = page.getByLabel("By model").locator(".row-link");
    assert.deepEqual((await models.allInnerTexts()).sort(), ["gpt-4o", "gpt-4o-mini", "home-made"]);
    await follow(page, models.getByText("gpt-4o", { exact: true }));
    assert.deepEqual(await page.locator(".row-link").allInnerTexts(), ["gpt-4o", "gpt-4o-2024-08-06"]);

    await page.goto(period);
    await follow(page, page.getByRole("figure", { name: "Cost" }).locator("a.bar").first());
    assert.equal(await matches(page), 1);
    assert.match(
      await page.locator(".row-link").getAttribute("href"),
      new RegExp(`^/traces/${hexId(1, 32)}`),
    );

    // The worker sent only a child span, and no trace of version 1 began in the period.
    await page.goto("/");
    assert.deepEqual(await page.getByLabel("Service").locator("option").allInnerTexts(), [
      "All services",
      "shop",
      "worker",
    ]);
    for (const path of [
      "/",
      `${period}&service_name=worker`,
      `${period}&version=1`,
      `${period}&environment=staging`,
    ]) {
      await checkOverview(page, path, { numbers: 20, bars: 2, rows: 1 });
    }
  }));

test("the pane gives the reason of a failure that only an exception event holds", () =>
  visitEmpty(async (page, server) => {
    await server.replay("corpus/pydantic-ai-openai");
    const [trace, id] = await server.row("SELECT trace_id, span_id FROM tool_calls WHERE is_error");
    await page.goto(`/traces/${trace}?span=${id}`);
    const message = await fact(page, "exception.message").first().innerText();
    assert.ok((await page.locator("#span header .notice.bad").innerText()).includes(message), message);
  }));

test("From and To are in the viewer's zone, and a week's axis names every day", () =>
  visitEmpty(
    async (page, server) => {
      const time = (hour) => `${Date.UTC(2024, 2, 5, hour)}000000`;
      const at = (hour) =>
        span({
          trace: hour,
          id: 1,
          name: `at ${hour} UTC`,
          startTimeUnixNano: time(hour),
          endTimeUnixNano: time(hour),
        });
      await server.send([at(6), at(12), span({ id: 1, name: "today" })]);
      await page.goto("/traces");
      await page.getByText("More filters").click();
      await page.getByLabel("From", { exact: true }).fill("2024-03-05 11:30");
      await page.getByLabel("To", { exact: true }).fill("2024-03-05 12:30");
      await follow(page, page.getByRole("button", { name: "Search" }));
      assert.deepEqual(await page.locator(".row-link").allInnerTexts(), ["at 6 UTC"]);
      assert.match(await page.locator("#results tbody").innerText(), /11:45:00/);
      assert.equal(await page.getByLabel("From", { exact: true }).inputValue(), "2024-03-05 11:30:00");

      await page.goto("/?start_time=7d");
      const ticks = await page
        .getByRole("figure", { name: "Traces" })
        .locator(".axis time")
        .evaluateAll((all) => all.map((it) => Date.parse(it.dateTime)));
      assert.ok(ticks.length >= 6, `${ticks}`);
      assert.deepEqual(
        new Set(ticks.slice(1).map((tick, index) => tick - ticks[index])),
        new Set([24 * HOUR]),
      );
    },
    { timezoneId: "Asia/Kathmandu" },
  ));

test("a comparison shows the use of the cache", () =>
  visitDemo(async (page, server) => {
    const pick = (version) =>
      server.row(
        `SELECT trace_id, cache_read_tokens, cache_write_tokens FROM traces WHERE version = '${version}' AND cache_write_tokens > 0 ORDER BY start_time LIMIT 1`,
      );
    const traces = [await pick("2.3.1"), await pick("2.4.0")];
    await page.goto(`/compare?trace=${traces[0][0]}&trace=${traces[1][0]}`);
    for (const [side, [, read, written]] of traces.entries()) {
      const cell = (name) => number(page.getByRole("row", { name }).locator("td").nth(side));
      assert.deepEqual([await cell("Cache read tokens"), await cell("Cache write tokens")], [read, written]);
    }
  }));
