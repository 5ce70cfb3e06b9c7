// Pages that follow the store: the list of traces, and the first page while it waits for data.

import { all, ask, load, on, refresh, sleep } from "./dom.js";

const PAUSE_MS = 1000;

const tickedBoxes = () => all("#results input:checked");

/** Any arrival fetches the list anew, so the server alone decides what passes the filters. */
class LiveTail {
  /** @type {EventSource | undefined} */
  #source;
  #isStale = false;
  #isRefreshing = false;

  /** @param {HTMLElement} button */
  constructor(button) {
    this.button = button;
    button.addEventListener("click", () => this.#switch(!this.#isOn));
    // A browser allows only six connections to a server, so a hidden tab closes its connection.
    document.addEventListener("visibilitychange", () => this.#connect());
    this.#connect();
  }

  get #isOn() {
    return this.button.ariaPressed === "true";
  }

  /** @param {boolean} isOn */
  #switch(isOn) {
    this.button.ariaPressed = String(isOn);
    const url = new URL(location.href);
    if (isOn) url.searchParams.set("live", "1");
    else url.searchParams.delete("live");
    history.replaceState(null, "", url);
    all(".filters [name=live]")[0]?.toggleAttribute("disabled", !isOn);
    this.#connect();
    // The links of the list must turn the tail off too.
    if (!isOn) this.#refresh();
  }

  /** @param {string} state */
  #say(state) {
    all("#live-state")[0].textContent = this.#isOn ? state : "Live tail";
  }

  #connect() {
    this.#source?.close();
    this.#say("Connecting");
    if (!this.#isOn || document.hidden) return;
    const source = new EventSource("/api/v1/events");
    source.addEventListener("ready", () => this.#refresh());
    source.addEventListener("trace", () => this.#refresh());
    source.addEventListener("problem", () => this.#say("Behind"));
    source.addEventListener("error", async () => {
      this.#say("Reconnecting");
      // After an answer that is no stream, such as a proxy's 502, the browser does not try again.
      if (source.readyState !== EventSource.CLOSED) return;
      // This finds out whether the viewer has signed out.
      await ask("/api/v1/arrivals").catch(() => {});
      await sleep(5 * PAUSE_MS);
      if (this.#source === source) this.#connect();
    });
    this.#source = source;
  }

  async #refresh() {
    this.#isStale = true;
    if (this.#isRefreshing) return;
    this.#isRefreshing = true;
    while (this.#isStale) {
      this.#isStale = false;
      const started = performance.now();
      try {
        replaceResults(await load(location.href));
        this.#say("Live");
      } catch {
        this.#isStale = this.#isOn;
        this.#say("Reconnecting");
      }
      // A slow search rests longer, so that one open tab cannot keep the store busy.
      await sleep(Math.max(PAUSE_MS, 3 * (performance.now() - started)));
    }
    this.#isRefreshing = false;
  }
}

/**
 * The rows that were ticked stay ticked, and the focus stays where it was.
 * @param {HTMLElement} page
 */
function replaceResults(page) {
  /** @param {Element | null} element */
  const keyOf = (element) => element?.closest("tr")?.dataset.key;
  const known = new Set(all("#results tr").map(keyOf));
  const ticked = new Set(tickedBoxes().map(keyOf));
  const focused = keyOf(document.activeElement);
  all("#results")[0].replaceWith(all("#results", page)[0]);
  for (const row of all("#results tr[data-key]")) {
    row.classList.toggle("is-new", !known.has(keyOf(row)));
    row.querySelector("input")?.toggleAttribute("checked", ticked.has(keyOf(row)));
    if (keyOf(row) === focused) all(".row-link", row)[0].focus({ preventScroll: true });
  }
  allowComparing();
}

function allowComparing() {
  document.getElementById("compare")?.toggleAttribute("disabled", tickedBoxes().length !== 2);
}

/** Loads the page again, since log records bring no event, and a refused request should show too. */
async function reloadOnFirstSpan() {
  for (;;) {
    await sleep(PAUSE_MS);
    const page = await load(location.href).catch(() => undefined);
    if (page && !page.querySelector("#waiting")) return location.reload();
    if (page) refresh("#waiting", page);
  }
}

for (const button of all("#live")) new LiveTail(button);
on("change", "#results input", allowComparing);
addEventListener("pageshow", allowComparing);
if (document.getElementById("waiting")) reloadOnFirstSpan();
