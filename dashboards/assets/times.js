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
