// A trace's page follows its trace. It asks now and then, since a browser allows only six streams to a server.

import { prepareCharts } from "./charts.js";
import { all, ask, load, refresh, sleep } from "./dom.js";
import { Waterfall } from "./waterfall.js";

const PAUSE_MS = 1500;

const [[watcher], [element], [pane]] = [all("#watcher"), all("#waterfall"), all("#span")];
const waterfall = element && pane && new Waterfall(element, pane);

/** Returns the position from which to look for further changes. */
async function showChanges() {
  const page = await load(`/traces/${watcher.dataset.trace}${waterfall?.chosenQuery ?? ""}`);
  const [[rows], [span]] = [all("#waterfall", page), all("#span", page)];
  if (rows && waterfall) {
    refresh("#title", page);
    refresh("#summary", page);
    prepareCharts();
    waterfall.update(rows, span);
  } else if (rows || waterfall) location.reload();
  return all("#watcher", page)[0].dataset.position;
}

async function follow() {
  let [position, pauseMs] = [watcher.dataset.position, PAUSE_MS];
  for (;;) {
    await sleep(pauseMs);
    if (document.hidden) continue;
    const started = performance.now();
    try {
      const response = await ask(`/traces/${watcher.dataset.trace}/changes?after=${position}`);
      if (!response.ok) throw new Error(`the server answered ${response.status}`);
      const answer = await response.text();
      position = answer === "changed" ? await showChanges() : answer;
      watcher.hidden = true;
    } catch (error) {
      watcher.textContent = `This page may be out of date: ${error instanceof Error ? error.message : error}.`;
      watcher.hidden = false;
    }
    // A large trace rests longer, so that one open tab cannot keep the store busy.
    pauseMs = Math.max(PAUSE_MS, 3 * (performance.now() - started));
  }
}

if (watcher) follow();
