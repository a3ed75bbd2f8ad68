// The components that several views share.

import { el } from "./dom.js";

export const number = new Intl.NumberFormat("en").format;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const code = (text) => text && el("code", {}, text);
export const fingerprintCode = (text) => text && el("code", { class: "fingerprint" }, text);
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

export function formatDuration(seconds) {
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

// absoluteTime shows a time in UTC and to the second, as `muster audit log` does.
export const absoluteTime = (time) =>
  el("time", { datetime: time }, new Date(time).toISOString().replace(/\.\d+/, ""));

// withCommands shows the parts of a text that are in backticks as code.
export const withCommands = (text) => text.split("`").map((part, i) => (i % 2 === 1 ? code(part) : part));

// fields shows pairs of a label and a value. It leaves out the pairs that have no value.
export function fields(pairs) {
  const present = pairs.filter(([, value]) => value);
  return el("dl", {}, present.map(([label, value]) => [el("dt", {}, label), el("dd", {}, value)]));
}

// table shows rows of cells. In a narrow window, each cell is shown under the others, with its heading. A table whose
// rows have buttons needs a key for each row.
export function table(headings, rows, keys = []) {
  const row = (cells, i) =>
    el("tr", { "data-key": keys[i] }, cells.map((cell, column) => el("td", { "data-label": headings[column] }, cell)));
  return el("table", { class: "stacks" },
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, rows.map(row)));
}

// pager shows the Previous and Next buttons of a list that has more than one page. The page's number is kept in the
// named parameter of the address.
export function pager(parameter, { offset, size, total, items }) {
  if (total <= size) return false;

  // A button at the end of the list only looks disabled, because a disabled button would lose the keyboard's focus.
  const pageButton = (step, label, enabled) => {
    const page = offset / size + (enabled ? step : 0);
    return button("page", { parameter, page, turn: step }, { "aria-disabled": String(!enabled) }, label);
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

// isLoading reports whether an error only says that the server's first answer has yet to arrive.
export const isLoading = (error) => error.code === "loading";

export const loadingNotice = (text = "Loading…") => el("p", { class: "empty", "data-key": "loading" }, text);

export function errorNotice(error) {
  if (isLoading(error)) return loadingNotice(error.message);
  return el("div", { class: "notice bad", role: "alert", "data-key": "error" }, errorText(error));
}
