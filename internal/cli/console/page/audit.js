// The Audit view: the newest entries of the audit log, under a form with the filters of `muster audit log`.

import { changeFilter } from "./address.js";
import { absoluteTime, code, emptyNotice, memberLink, number, pager, table } from "./components.js";
import { el } from "./dom.js";
import { filterLabels, hasFilters, listHeading, noMatchNotice } from "./filters.js";

const examples = {
  name: "worker-1", grant: "workers", actor: "admin/alice", action: "revoke", since: "2h", until: "2026-03-04",
};

export const auditView = { route: "audit", form, render };

function form(query) {
  const field = ([name, example]) => el("label", { class: "field" }, filterLabels[name],
    el("input", {
      type: "text", name, "data-value": query.get(name) ?? "", placeholder: `such as ${example}`,
      autocomplete: "off", spellcheck: "false", maxlength: 300,
    }));
  return el("form", { class: "filters", "data-key": "audit filters" },
    Object.entries(examples).map(field), el("button", { type: "submit" }, "Apply"));
}

export function applyAuditFilters(event) {
  event.preventDefault();
  const values = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
  changeFilter(Object.fromEntries(values));
}

function render(page, query) {
  const rows = page.items.map((entry) => [
    absoluteTime(entry.time), entry.actor, entry.action, objectLink(entry.object), entry.from, entry.detail,
  ]);
  const emptyContent = hasFilters(query) ? noMatchNotice("entry", query) : emptyNotice("The audit log is empty.");
  const keys = page.items.map((entry, i) => `${page.total + page.omitted - page.offset - i} ${entry.time}`);

  return el("section", { id: "audit", "data-list": "", "data-key": "audit" },
    listHeading(`${number(page.total)} ${page.total === 1 ? "entry" : "entries"}`, query),
    omittedNotice(page.omitted),
    el("div", { class: "card", "data-key": "table" },
      table(["Time", "Actor", "Action", "Object", "From", "Detail"], rows, keys),
      page.total === 0 && emptyContent),
    pager("page", page));
}

function objectLink(object) {
  const [kind, name] = object.split("/");
  return kind === "member" && name ? ["member/", memberLink(name, { "data-stop": "" })] : object;
}

export function omittedNotice(omitted) {
  return omitted > 0 && el("p", { class: "caution", "data-key": "omitted" },
    `The list, the search box and the export leave out older entries (${number(omitted)} in all). `,
    "To see those, set Until in the Audit view, or run ", code("muster audit log"), ".");
}
