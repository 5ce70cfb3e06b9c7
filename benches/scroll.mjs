// Frame times while a long trace's waterfall scrolls in Chromium. Prints JSON.
//
//   npm ci --prefix tests/browser
//   SPANBOOK_BIN=target/release/spanbook node benches/scroll.mjs [SPANS]

import { hexId, launchBrowser, span, startServer, withPage } from "../tests/browser/support.js";

const SPANS = Number(process.argv[2] ?? 5000);
/** A brisk turn of the wheel, and a drag of the scroll bar that shows only new rows in each frame. */
const PIXELS_PER_FRAME = [60, 600];
const MOST_FRAMES = 600;

/** A root, then agents of 24 model and tool calls each. */
function spanOfRun(id) {
  const agent = id - ((id - 2) % 25);
  const operation = id === 1 || id === agent ? "invoke_agent" : id % 2 ? "chat" : "execute_tool";
  const [parent, steps] = id === 1 ? [undefined, SPANS] : id === agent ? [1, 25] : [agent, 1];
  const usage = {
    "gen_ai.request.model": "gpt-5",
    "gen_ai.usage.input_tokens": 900 + id,
    "gen_ai.usage.output_tokens": 80,
  };
  const attributes = {
    "gen_ai.operation.name": operation,
    "gen_ai.provider.name": "openai",
    ...{ chat: usage, execute_tool: { "gen_ai.tool.name": `tool_${id % 7}` } }[operation],
  };
  return span({ id, parent, name: `${operation} ${id}`, start: id * 10, end: (id + steps) * 10, attributes });
}

/** Runs in the page. Returns the time from each frame to the next. */
async function scroll([pixels, mostFrames]) {
  const rows = document.querySelector(".rows");
  const nextFrame = () => new Promise(requestAnimationFrame);
  rows.scrollIntoView();
  const times = [];
  let before = await nextFrame();
  while (times.length < mostFrames && rows.scrollTop + rows.clientHeight < rows.scrollHeight - 1) {
    rows.scrollTop += pixels;
    const now = await nextFrame();
    times.push(now - before);
    before = now;
  }
  return times;
}

const round = (ms) => Math.round(ms * 10) / 10;
const [browser, server] = await Promise.all([launchBrowser(), startServer()]);
try {
  await server.send(Array.from({ length: SPANS }, (_, index) => spanOfRun(index + 1)));
  await server.row("SELECT count(*) FROM traces");
  for (const pixels of PIXELS_PER_FRAME) {
    const measure = async (page) => {
      await page.goto(`/traces/${hexId(1, 32)}`);
      const load = await page.evaluate(() => performance.getEntriesByType("navigation")[0].toJSON());
      const times = (await page.evaluate(scroll, [pixels, MOST_FRAMES])).sort((a, b) => a - b);
      const rank = (share) => round(times[Math.ceil(share * times.length) - 1]);
      const result = {
        spans: await page.locator("[role=treeitem]").count(),
        served_ms: round(load.responseStart - load.requestStart),
        loaded_ms: round(load.loadEventStart),
        pixels_per_frame: pixels,
        frames: times.length,
        frame_ms: { p50: rank(0.5), p95: rank(0.95), p99: rank(0.99), max: rank(1) },
        frames_over_25_ms: times.filter((ms) => ms > 25).length,
      };
      console.log(JSON.stringify(result));
    };
    await withPage(browser, server, measure, { viewport: { width: 1440, height: 900 } });
  }
} finally {
  await Promise.all([browser.close(), server.stop()]);
}
