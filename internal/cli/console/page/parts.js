// The pieces that several views share.

import { el } from "./dom.js";

export const number = (n) => n.toLocaleString("en");
export const code = (text) => text && el("code", {}, text);
export const badge = (state) => el("span", { class: "badge", "data-state": state }, state);
export const none = (text = "–") => el("span", { class: "faint" }, text);

// button names an action of main.js, and gives it the data.
export function button(action, data, attributes, ...label) {
  const entries = Object.entries(data).map(([name, value]) => [`data-${name}`, value]);
  return el("button", { "data-do": action, ...Object.fromEntries(entries), ...attributes }, label);
}

export const memberLink = (name, attributes = {}) => button("open", { name }, { class: "link", ...attributes }, name);

function span(seconds) {
  const hours = Math.floor(seconds / 3600), days = Math.floor(hours / 24);
  if (seconds < 120) return `${seconds}s`;
  if (hours < 2) return `${Math.floor(seconds / 60)}m`;
  if (days < 2) return `${hours}h`;
  return days < 10 && hours % 24 ? `${days}d${hours % 24}h` : `${days}d`;
}

// when writes a time as the command line does: "in 6d23h", "5m ago".
export function when(time) {
  if (!time) return none();
  const ahead = Math.round((Date.parse(time) - Date.now()) / 1000);
  return el("time", { datetime: time, title: time }, ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`);
}

export function expiry({ expiresAt, overdue }) {
  if (!overdue) return when(expiresAt);
  return el("span", { class: "alarm" }, when(expiresAt), Date.parse(expiresAt) < Date.now() ? ", expired" : ", overdue");
}

// fields lists the pairs of label and value that have a value.
export function fields(pairs) {
  return el("dl", {}, pairs.filter(([, value]) => value).map(([label, value]) => [el("dt", {}, label), el("dd", {}, value)]));
}

export const claimFields = (claims) => (claims ?? []).map(({ claim, value }) => [code(claim), code(value)]);

export function table(headings, rows) {
  return el("table", {},
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, rows.map((cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell))))));
}

export function pager(action, { offset, size, total, items }) {
  // A button that is really disabled would drop the keyboard's focus.
  const turn = (by, label, possible) =>
    button(action, { page: offset / size + (possible ? by : 0), turn: by }, { "aria-disabled": String(!possible) }, label);
  return total > size && el("div", { class: "pager", "data-key": "pager" },
    el("span", { class: "faint" }, `${number(offset + 1)}–${number(offset + items.length)} of ${number(total)}`),
    turn(-1, "Previous", offset > 0), turn(1, "Next", offset + size < total));
}

export function explain(error) {
  return [error.message.split("\n").map((line) => el("p", {}, line)), error.hint && el("p", { class: "hint" }, error.hint)];
}

export const empty = (text) => el("p", { class: "empty" }, text);
