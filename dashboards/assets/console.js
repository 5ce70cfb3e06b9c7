// The SQL console's editor.

import { on } from "./dom.js";

const editor = document.getElementById("query");

if (editor instanceof HTMLTextAreaElement) {
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    editor.form?.requestSubmit();
  });
  on("click", "[data-insert]", (button) => {
    editor.setRangeText(button.dataset.insert ?? "", editor.selectionStart, editor.selectionEnd, "end");
    editor.focus();
  });
  editor.setSelectionRange(editor.value.length, editor.value.length);
  editor.focus({ preventScroll: true });
}
