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

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Fetches from this server. Once the viewer has signed out, as in another tab, it leads to the page for signing in.
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function ask(url, signal) {
  const response = await fetch(url, { signal });
  if (response.status === 401) location.reload();
  return response;
}

/**
 * Reads markup that the server has rendered, and so escaped. No script builds any from telemetry.
 * @param {Response} response
 */
export async function markupOf(response) {
  const { body } = new DOMParser().parseFromString(await response.text(), "text/html");
  localizeTimes(body);
  return body;
}

/**
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function load(url, signal) {
  const response = await ask(url, signal);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return markupOf(response);
}

/**
 * Replaces an element by its counterpart in a page that was loaded anew, unless the two are the same.
 * @param {string} selector
 * @param {ParentNode} page
 */
export function refresh(selector, page) {
  const [[old], [fresh]] = [all(selector), all(selector, page)];
  if (old && fresh && !old.isEqualNode(fresh)) old.replaceWith(fresh);
}
