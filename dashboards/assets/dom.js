// What the other modules share.

import { localizeTimes } from "./times.js";

/**
 * @param {string} selector
 * @param {ParentNode} [root]
 * @returns {HTMLElement[]}
 */
export function all(selector, root = document) {
  return [...root.querySelectorAll(selector)].filter((found) => found instanceof HTMLElement);
}

/**
 * Handles an event for all elements that match, those that come later included.
 * @template {keyof DocumentEventMap} Type
 * @param {Type} type
 * @param {string} selector
 * @param {(element: HTMLElement, event: DocumentEventMap[Type]) => void} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target instanceof Element && event.target.closest(selector);
    if (element instanceof HTMLElement) handle(element, event);
  });
}

/**
 * With a modifier held, a click or a key press is left to the browser.
 * @param {MouseEvent | KeyboardEvent} event
 */
export function isPlain(event) {
  return !(event.ctrlKey || event.metaKey || event.altKey || event.shiftKey);
}

/**
 * Fetches markup that the server has rendered, and so escaped. No script builds any from telemetry.
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function load(url, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const { body } = new DOMParser().parseFromString(await response.text(), "text/html");
  localizeTimes(body);
  return body;
}
