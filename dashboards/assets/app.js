// What every page has: local times, the theme, copying, rows as links, and the keys.

import "./charts.js";
import "./console.js";
import "./forms.js";
import "./live.js";
import "./trace.js";
import { all, isPlain, on } from "./dom.js";
import { localizeTimes } from "./times.js";

localizeTimes(document);

// Behind a proxy, only the browser knows the server's address.
for (const address of all("[data-origin]")) address.textContent = location.origin;

// On a phone the sections scroll sideways.
for (const section of all(".top [aria-current], .tabs [aria-current]"))
  section.parentElement?.scrollTo(section.offsetLeft - 120, 0);

// This page is the answer to a form. Coming back to it must neither send the form again nor repeat the answer.
for (const notice of all("[data-revisit-at]")) {
  history.replaceState(null, "", notice.dataset.revisitAt);
  addEventListener("pagehide", () => notice.remove());
}

on("click", "#theme", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  try {
    if (theme === system) localStorage.removeItem("spanbook-theme");
    else localStorage.setItem("spanbook-theme", theme);
  } catch {
    // Storage is blocked, so the choice lasts for this page.
  }
});

on("click", "[data-copy]", async (button) => {
  const text = button.dataset.copy || button.parentElement?.querySelector("pre")?.textContent;
  try {
    await navigator.clipboard.writeText(text ?? "");
    button.textContent = "Copied";
  } catch {
    button.textContent = "The browser refused";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
});

on("click", "tr:has(.row-link)", (row, event) => {
  const isOnControl = event.target instanceof Element && event.target.closest("a, button, .lead");
  if (!isOnControl && isPlain(event) && getSelection()?.isCollapsed) all(".row-link", row)[0].click();
});

document.addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.matches("input:not([type=checkbox]), textarea, select");
  if (isTyping || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("find")?.focus();
  } else if (event.key === "j" || event.key === "k") {
    const links = all(".row-link");
    const place = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
    const next = links[Math.max(0, place + (event.key === "j" ? 1 : -1))];
    (next ?? all(".row[aria-selected=true]")[0])?.focus();
  }
});
