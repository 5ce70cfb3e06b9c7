// The browser and the demo that the tests share, and the steps that many of them take.

import { after } from "node:test";
import { launchBrowser, startServer, startSite, withPage } from "./support.js";

/** Where there is no graphics card, Chromium would emulate one, which is slower than drawing without. */
const BROWSER_FLAGS = ["--disable-gpu"];

// Each starts when a test first needs it.
let browser;
let demo;
after(() => Promise.all([browser?.then((it) => it.close()), demo?.then((it) => it.stop())]));

/** Runs `steps` with a page and the demo's server. They must write nothing, since other tests read the same store. */
export async function visitDemo(steps, options) {
  browser ??= launchBrowser(BROWSER_FLAGS);
  demo ??= startServer({ flags: ["--demo"] });
  const server = await demo;
  await withPage(await browser, server, (page) => steps(page, server), options);
}

/** Runs `steps` with a page and a server of their own, whose store is empty. */
export async function visitEmpty(steps, { config, ...options } = {}) {
  browser ??= launchBrowser(BROWSER_FLAGS);
  const server = await startServer({ config });
  try {
    await withPage(await browser, server, (page) => steps(page, server), options);
  } finally {
    await server.stop();
  }
}

/** Starts another server, which stops when the test ends. */
export async function site(context, answer) {
  const started = await startSite(answer);
  context.after(started.stop);
  return started;
}

/** Does something that loads another page, and waits for that page. */
export const navigate = (page, act) => Promise.all([page.waitForEvent("load"), act()]);
export const follow = (page, locator) => navigate(page, () => locator.click());

export const number = async (locator) => Number((await locator.innerText()).replace(/[^\d.]/g, ""));
export const fact = (page, name) => page.locator(`dt:text-is("${name}") + dd`);
/** How many rows a list says that it has. */
export const matches = (page) => number(page.locator("#totals [data-measure=count]"));

export async function signIn(page, secret) {
  await page.getByLabel("Token").fill(secret);
  await navigate(page, () => page.keyboard.press("Enter"));
}

export async function startTail(page) {
  await page.getByRole("button", { name: "Live tail" }).click();
  await page.getByText("Live", { exact: true }).waitFor();
}

export async function runQuery(page, query) {
  const previous = await page.locator("#answer").elementHandle();
  await page.locator("#query").fill(query);
  await page.keyboard.press("Control+Enter");
  await page.waitForFunction((answer) => !answer.isConnected, previous);
}
