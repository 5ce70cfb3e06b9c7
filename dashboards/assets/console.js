// The SQL console's editor. A query runs without leaving the page, so that it can be cancelled.

import { all, ask, markupOf, on } from "./dom.js";

const editor = document.getElementById("query");
/** @type {AbortController | undefined} */
let running;

/**
 * @param {string} text
 * @param {boolean} isRunning
 */
function say(text, isRunning) {
  all("#progress")[0].textContent = text;
  all("#cancel")[0].hidden = !isRunning;
  all("#answer")[0].ariaBusy = String(isRunning);
}

/** @param {Response} response */
async function save(response) {
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: "spanbook.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * @param {string} path
 * @param {string} query
 */
async function run(path, query) {
  running?.abort();
  running = new AbortController();
  const [{ signal }, started, search] = [running, performance.now(), `?${new URLSearchParams({ query })}`];
  say("Running", true);
  const clock = setInterval(() => {
    if (!signal.aborted) say(`Running for ${Math.round((performance.now() - started) / 1000)} s`, true);
  }, 1000);
  try {
    const response = await ask(path + search, signal);
    const type = response.headers.get("content-type") ?? "";
    if (type.startsWith("text/csv")) await save(response);
    else {
      const [answer] = type.startsWith("text/html") ? all("#answer", await markupOf(response)) : [];
      if (!answer) throw new Error(`the server answered ${response.status} ${response.statusText}`);
      all("#answer")[0].replaceWith(answer);
      all(".examples")[0].removeAttribute("open");
      if (path === "/sql" && location.search !== search) history.pushState(null, "", path + search);
    }
    say("", false);
  } catch (error) {
    if (!signal.aborted) say(`It did not run: ${error instanceof Error ? error.message : error}.`, false);
  } finally {
    clearInterval(clock);
  }
}

if (editor instanceof HTMLTextAreaElement) {
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    editor.form?.requestSubmit();
  });
  editor.form?.addEventListener("submit", (event) => {
    event.preventDefault();
    run(event.submitter?.getAttribute("formaction") ?? "/sql", editor.value);
  });
  // Hanging up is what makes the server stop the query.
  on("click", "#cancel", () => {
    running?.abort();
    say("Cancelled", false);
    editor.focus();
  });
  addEventListener("popstate", () => location.reload());
  on("click", "[data-insert]", (button) => {
    editor.setRangeText(button.dataset.insert ?? "", editor.selectionStart, editor.selectionEnd, "end");
    editor.focus();
  });
  editor.setSelectionRange(editor.value.length, editor.value.length);
  editor.focus({ preventScroll: true });
}
