// Forms of filters: menus that apply themselves, times in the viewer's zone, and controls that show what is in force.

import { all, on } from "./dom.js";
import { fromLocalText, toLocalText } from "./times.js";

const MENUS = "form[data-submit-on-change] .controls > select, form.controls[data-submit-on-change] > select";

// On a closed menu, each arrow key is a change. So a choice by keyboard waits for Enter or the button.
let isStepping = false;
on("keydown", MENUS, (menu, event) => {
  isStepping = !["Enter", " ", "Tab"].includes(event.key) && !event.altKey;
  if (event.key === "Enter" && menu.closest("form")?.classList.contains("is-changed")) {
    event.preventDefault();
    menu.closest("form")?.requestSubmit();
  }
});
on("keyup", MENUS, () => (isStepping = false));
on("pointerdown", MENUS, () => (isStepping = false));
on("change", MENUS, (menu) => {
  if (isStepping) menu.closest("form")?.classList.add("is-changed");
  else menu.closest("form")?.requestSubmit();
});

/** For each field of a time, what it shows and what that stands for. @type {Map<string, {shown: string, exact: string}>} */
const times = new Map();
for (const field of all("input[data-time]")) {
  if (!(field instanceof HTMLInputElement)) continue;
  const exact = field.defaultValue;
  field.defaultValue = toLocalText(exact);
  times.set(field.name, { shown: field.defaultValue, exact });
}

/**
 * @param {string} name
 * @param {string} text
 */
function valueToSend(name, text) {
  const time = times.get(name);
  if (!time) return text;
  return text === time.shown ? time.exact : fromLocalText(text);
}

for (const form of all("form:not([method=post])")) {
  form.addEventListener("formdata", ({ formData }) => {
    // Empty fields would only clutter the URL.
    const filled = [...formData].filter(([, value]) => value !== "");
    for (const name of new Set(formData.keys())) formData.delete(name);
    for (const [name, value] of filled) formData.append(name, valueToSend(name, String(value)));
  });
}

// After Back, a browser shows the controls as they were left, which is not what this page was made with.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const form of all("form[autocomplete=off]")) {
    if (form instanceof HTMLFormElement) form.reset();
    form.classList.remove("is-changed");
  }
});
