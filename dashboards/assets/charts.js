// A chart is one stop for Tab, and the arrow keys move within it.

import { all, on } from "./dom.js";

for (const plot of all(".plot")) {
  for (const column of all("a.column", plot).slice(0, -1)) column.tabIndex = -1;
}

on("keydown", "a.column", (column, event) => {
  const columns = all("a.column", column.parentElement ?? undefined);
  const place = columns.indexOf(column);
  const next = {
    ArrowLeft: columns[place - 1],
    ArrowRight: columns[place + 1],
    Home: columns[0],
    End: columns.at(-1),
  }[event.key];
  if (!next) return;
  event.preventDefault();
  column.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
});
