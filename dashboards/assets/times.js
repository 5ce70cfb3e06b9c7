// Times in the viewer's zone. The server writes them in UTC.

/** @param {Intl.DateTimeFormatOptions} options */
const format = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });

const day = /** @type {const} */ ({ month: "short", day: "numeric" });
const clock = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit" });
const second = /** @type {const} */ ({ ...clock, second: "2-digit" });

/** @type {Record<string, Intl.DateTimeFormat>} */
const STYLES = {
  day: format(day),
  clock: format(clock),
  "day-clock": format({ ...day, ...clock }),
  "clock-second": format(second),
  second: format({ ...day, ...second }),
};
const WITH_YEAR = format({ year: "numeric", ...day, ...second });
const EXACT = format({
  year: "numeric",
  ...day,
  ...second,
  fractionalSecondDigits: 3,
  timeZoneName: "short",
});

/** @param {ParentNode} root */
export function localizeTimes(root) {
  const thisYear = new Date().getFullYear();
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const style = element.dataset.style ?? "second";
    if (Number.isNaN(time.getTime())) continue;
    const needsYear = style === "second" && time.getFullYear() !== thisYear;
    element.textContent = (needsYear ? WITH_YEAR : STYLES[style]).format(time);
    element.title = EXACT.format(time);
  }
}

/** @param {number} number */
const twoDigits = (number) => String(number).padStart(2, "0");

/**
 * Writes a time that names its zone as the viewer would type it. Any other text stays as it is.
 * @param {string} text
 */
export function toLocalText(text) {
  const time = new Date(text);
  if (!/^\d{4}-.*T.*(Z|[+-]\d\d:\d\d)$/.test(text) || Number.isNaN(time.getTime())) return text;
  const date = [time.getFullYear(), ...[time.getMonth() + 1, time.getDate()].map(twoDigits)].join("-");
  return `${date} ${[time.getHours(), time.getMinutes(), time.getSeconds()].map(twoDigits).join(":")}`;
}

/**
 * The server reads a time without a zone as UTC, so one that the viewer typed is given its zone here.
 * @param {string} text
 */
export function fromLocalText(text) {
  const daysAgo = ["today", "yesterday"].indexOf(text.trim().toLowerCase());
  if (daysAgo >= 0) {
    const now = new Date();
    return new Date(now.getFullYear(), now.getMonth(), now.getDate() - daysAgo).toISOString();
  }
  const typed = text
    .trim()
    .match(/^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ T](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?)?$/i);
  if (!typed) return text;
  const [year, month, day, hours, minutes, seconds] = typed.slice(1).map((part) => Number(part ?? 0));
  const time = new Date(year, month - 1, day, hours, minutes, 0, Math.round(seconds * 1000));
  // A date that does not exist is left for the server to refuse.
  return time.getMonth() === month - 1 && time.getDate() === day ? time.toISOString() : text;
}
