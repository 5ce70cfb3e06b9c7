// A chart is one stop for Tab, and the arrow keys move within it.

import { all, on } from "./dom.js";

export function prepareCharts() {
  for (const plot of all(".plot")) {
    for (const link of [...all("a.bar", plot).slice(0, -1), ...all(".many-marks a.mark")]) link.tabIndex = -1;
  }
}

prepareCharts();

on("keydown", "a.bar", (bar, event) => {
  const bars = all("a.bar", bar.closest(".plot") ?? undefined);
  const place = bars.indexOf(bar);
  const next = { ArrowLeft: bars[place - 1], ArrowRight: bars[place + 1], Home: bars[0], End: bars.at(-1) }[
    event.key
  ];
  if (!next) return;
  event.preventDefault();
  bar.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
});
