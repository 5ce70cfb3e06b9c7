// Runs all the test files in one process, so that they share one browser and one demo. Each can also run alone.

import { readdirSync } from "node:fs";
import { describe } from "node:test";
import "./shared.js";

// Many tests spend their time waiting for a page to ask the server again, so two run at once.
describe("the web UI", { concurrency: 2 }, async () => {
  const names = readdirSync(new URL(".", import.meta.url)).filter((name) => name.endsWith(".test.js"));
  for (const name of names.sort()) await import(`./${name}`);
});
