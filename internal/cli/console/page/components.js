// The components that several views share.

import { el } from "./dom.js";

export const number = (n) => n.toLocaleString("en");
export const code = (text) => text && el("code", {}, text);
export const badge = (state) => el("span", { class: "badge", "data-state": state }, state);
export const placeholder = (text = "–") => el("span", { class: "faint" }, text);
export const emptyNotice = (text) => el("p", { class: "empty" }, text);

// button returns a button that runs one of the actions in main.js. The action receives data, with every value as a
// string.
export function button(action, data, attributes, ...label) {
  const dataAttributes = Object.entries(data).map(([name, value]) => [`data-${name}`, value]);
  return el("button", { "data-do": action, ...Object.fromEntries(dataAttributes), ...attributes }, label);
}

export const memberLink = (name, attributes = {}) => button("open", { name }, { class: "link", ...attributes }, name);

function formatDuration(seconds) {
  const hours = Math.floor(seconds / 3600);
  const days = Math.floor(hours / 24);
  if (seconds < 120) return `${seconds}s`;
  if (hours < 2) return `${Math.floor(seconds / 60)}m`;
  if (days < 2) return `${hours}h`;
  return days < 10 && hours % 24 ? `${days}d${hours % 24}h` : `${days}d`;
}

// relativeTime shows a time in the same form as the command line, such as "in 6d23h" or "5m ago".
export function relativeTime(time) {
  if (!time) return placeholder();

  const secondsAhead = Math.round((Date.parse(time) - Date.now()) / 1000);
  const duration = formatDuration(Math.abs(secondsAhead));
  return el("time", { datetime: time, title: time }, secondsAhead > 0 ? `in ${duration}` : `${duration} ago`);
}

// expiry shows when a member's certificates expire, in red if their renewal is overdue.
export function expiry({ expiresAt, overdue }) {
  if (!overdue) return relativeTime(expiresAt);

  const hasExpired = Date.parse(expiresAt) < Date.now();
  return el("span", { class: "alarm" }, relativeTime(expiresAt), hasExpired ? ", expired" : ", overdue");
}

// fields shows pairs of a label and a value. It leaves out the pairs that have no value.
export function fields(pairs) {
  const present = pairs.filter(([, value]) => value);
  return el("dl", {}, present.map(([label, value]) => [el("dt", {}, label), el("dd", {}, value)]));
}

export const claimFields = (claims) => (claims ?? []).map(({ claim, value }) => [code(claim), code(value)]);

export function table(headings, rows) {
  return el("table", {},
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))))));
}

// pager shows the Previous and Next buttons of a list that has more than one page.
export function pager(action, { offset, size, total, items }) {
  if (total <= size) return false;

  // A button at the end of the list only looks disabled, because a disabled button would lose the keyboard's focus.
  const pageButton = (step, label, enabled) => {
    const page = offset / size + (enabled ? step : 0);
    return button(action, { page, turn: step }, { "aria-disabled": String(!enabled) }, label);
  };
  return el("div", { class: "pager", "data-key": "pager" },
    el("span", { class: "faint" }, `${number(offset + 1)}–${number(offset + items.length)} of ${number(total)}`),
    pageButton(-1, "Previous", offset > 0),
    pageButton(1, "Next", offset + size < total));
}

// errorText shows an error's message and its hint.
export function errorText(error) {
  return [
    error.message.split("\n").map((line) => el("p", {}, line)),
    error.hint && el("p", { class: "hint" }, error.hint),
  ];
}
