// The waterfall as a tree: choosing a span, folding, and the keys of a tree view.

import { all, isPlain, load, on } from "./dom.js";

const ROW_HEIGHT_PX = 28;
/** A held arrow key passes many spans, and only the one where it stops is fetched. */
const SETTLE_MS = 90;

/** @param {HTMLElement} row */
const level = (row) => Number(row.ariaLevel);
/** @param {HTMLElement} row */
const spanId = (row) => row.getAttribute("href")?.replace("?span=", "") ?? "";

export class Waterfall {
  #loading = new AbortController();
  /** Sections of the pane that were opened or closed by hand stay so for the next span. @type {Map<string, boolean>} */
  #sections = new Map();

  /**
   * @param {HTMLElement} element
   * @param {HTMLElement} pane
   */
  constructor(element, pane) {
    this.element = element;
    this.pane = pane;
    this.rows = all("[role=treeitem]", element);
    this.chosen = this.rows.find((row) => row.ariaSelected === "true") ?? this.rows[0];

    on("click", "[role=treeitem]", (row, event) => {
      if (!isPlain(event)) return;
      event.preventDefault();
      const isOnArrow = event.target instanceof Element && event.target.matches("i") && row.ariaExpanded;
      if (isOnArrow) this.#fold([row], row.ariaExpanded === "true");
      else this.#choose(row, 0).then(() => this.#bringPaneIntoView());
    });
    on("keydown", "[role=treeitem]", (row, event) => this.#press(row, event));
    on("click", '#summary a[href^="?span="]', (link, event) => {
      const row = this.rows.find((row) => spanId(row) === spanId(link));
      if (!row || !isPlain(event)) return;
      event.preventDefault();
      this.#fold(this.#ancestors(row), false);
      this.#choose(row, 0);
    });
    on("click", "[data-fold]", (button) => {
      // Folding a lone root would leave nothing to look at.
      const hasOneRoot = this.rows.filter((row) => level(row) === 1).length === 1;
      const isFolding = button.dataset.fold === "all";
      this.#fold(isFolding && hasOneRoot ? this.rows.slice(1) : this.rows, isFolding);
    });
    on("click", "#critical", (button) => {
      button.ariaPressed = String(this.element.classList.toggle("shows-critical"));
    });
    on("click", "[data-section] > summary", (summary) => {
      const section = /** @type {HTMLDetailsElement} */ (summary.parentElement);
      this.#sections.set(section.dataset.section ?? "", !section.open);
    });
    this.#centreChosen();
  }

  /** The query string that chooses the same span again. */
  get chosenQuery() {
    const query = new URLSearchParams(location.search);
    query.set("span", spanId(this.chosen));
    return `?${query}`;
  }

  /**
   * Takes the rows and the pane of the trace as it is now. What was chosen, folded and scrolled to stays so.
   * @param {HTMLElement} element
   * @param {HTMLElement} pane
   */
  update(element, pane) {
    const folded = new Set(this.rows.filter((row) => row.ariaExpanded === "false").map(spanId));
    const [chosenId, hadFocus] = [
      spanId(this.chosen),
      this.rows.some((row) => row === document.activeElement),
    ];
    const { scrollTop } = all(".rows", this.element)[0];
    element.classList.toggle("shows-critical", this.element.classList.contains("shows-critical"));
    all(".toolbar", element)[0].replaceWith(all(".toolbar", this.element)[0]);
    this.element.replaceWith(element);
    this.element = element;
    this.rows = all("[role=treeitem]", element);
    const served = this.rows.find((row) => row.ariaSelected === "true") ?? this.rows[0];
    Object.assign(served, { ariaSelected: "false", tabIndex: -1 });
    this.chosen = this.rows.find((row) => spanId(row) === chosenId) ?? served;
    Object.assign(this.chosen, { ariaSelected: "true", tabIndex: 0 });
    this.#fold(
      this.rows.filter((row) => folded.has(spanId(row))),
      true,
    );
    all(".rows", element)[0].scrollTop = scrollTop;
    if (hadFocus) this.chosen.focus({ preventScroll: true });
    // The viewer may have chosen another span while this one was loading.
    if (served === this.chosen && pane.textContent !== this.pane.textContent) this.#showPane(pane);
  }

  /** @param {HTMLElement} fresh */
  #showPane(fresh) {
    for (const section of all("[data-section]", fresh)) {
      const isOpen = this.#sections.get(section.dataset.section ?? "");
      if (isOpen !== undefined) section.toggleAttribute("open", isOpen);
    }
    this.pane.replaceChildren(...fresh.childNodes);
  }

  /** Scrolls the rows only: the page stays at its top, where the diagnosis is. */
  #centreChosen() {
    const [scroller] = all(".rows", this.element);
    const offset = this.chosen.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
    if (offset > scroller.clientHeight / 2) scroller.scrollTop = offset - scroller.clientHeight / 3;
  }

  #bringPaneIntoView() {
    if (this.pane.offsetTop > this.element.offsetTop) this.pane.scrollIntoView({ behavior: "smooth" });
  }

  /**
   * The row's ancestors, the nearest first.
   * @param {HTMLElement} row
   */
  #ancestors(row) {
    const ancestors = [];
    for (const above of this.rows.slice(0, this.rows.indexOf(row)).reverse()) {
      if (level(above) < level(ancestors.at(-1) ?? row)) ancestors.push(above);
    }
    return ancestors;
  }

  /**
   * @param {HTMLElement[]} rows
   * @param {boolean} isFolded
   */
  #fold(rows, isFolded) {
    for (const row of rows) row.ariaExpanded &&= String(!isFolded);
    let foldedAt = Infinity;
    for (const row of this.rows) {
      row.hidden = level(row) > foldedAt;
      if (!row.hidden) foldedAt = row.ariaExpanded === "false" ? level(row) : Infinity;
    }
    // A block that is out of sight is not laid out, so it must be told its new height.
    for (const block of all(".block", this.element)) {
      block.style.containIntrinsicBlockSize = `${all(":scope > :not([hidden])", block).length * ROW_HEIGHT_PX}px`;
    }
    // Tab must still find the tree when the chosen span is folded away.
    this.rows[0].tabIndex = this.chosen.hidden || this.chosen === this.rows[0] ? 0 : -1;
  }

  /**
   * @param {HTMLElement} row
   * @param {KeyboardEvent} event
   */
  #press(row, event) {
    const shown = this.rows.filter((each) => !each.hidden);
    const [before, after] = [-1, 1].map((step) => shown[shown.indexOf(row) + step]);
    /** @type {Record<string, () => HTMLElement | void>} */
    const keys = {
      ArrowDown: () => after,
      ArrowUp: () => before,
      j: () => after,
      k: () => before,
      Home: () => shown[0],
      End: () => shown.at(-1),
      ArrowLeft: () => (row.ariaExpanded === "true" ? this.#fold([row], true) : this.#ancestors(row)[0]),
      ArrowRight: () => (row.ariaExpanded === "true" ? after : this.#fold([row], false)),
    };
    if (!isPlain(event) || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    const next = keys[event.key]();
    if (next) this.#choose(next, SETTLE_MS);
  }

  /**
   * @param {HTMLElement} row
   * @param {number} delayMs
   */
  async #choose(row, delayMs) {
    Object.assign(this.chosen, { ariaSelected: "false", tabIndex: -1 });
    this.chosen = Object.assign(row, { ariaSelected: "true", tabIndex: 0 });
    row.focus({ preventScroll: true });
    row.scrollIntoView({ block: "nearest" });
    this.#loading.abort();
    this.#loading = new AbortController();
    const { signal } = this.#loading;
    this.pane.ariaBusy = "true";
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    if (signal.aborted) return;
    history.replaceState(null, "", `?span=${spanId(row)}`);
    try {
      this.#showPane(await load(`/traces/${this.element.dataset.trace}/spans/${spanId(row)}`, signal));
    } catch (error) {
      if (signal.aborted) return;
      const textContent = `This span cannot be shown: ${error instanceof Error ? error.message : error}.`;
      this.pane.replaceChildren(
        Object.assign(document.createElement("p"), { className: "notice bad", textContent }),
      );
    }
    this.pane.ariaBusy = "false";
    this.pane.scrollTop = 0;
  }
}
