// The table of members.

import { el } from "./dom.js";
import { badge, button, empty, expiry, memberLink, none, number, pager, when } from "./parts.js";
import { get } from "./server.js";

const groups = {
  all: "Members", active: "Active", pending: "Pending", invited: "Invited", locked: "Locked", revoked: "Revoked",
  unlinked: "No link", overdue: "Overdue",
};
const alarming = ["locked", "overdue"];
const columns = { name: "Name", state: "State", grant: "Grant", link: "Link", version: "Version", synced: "Last sync", expires: "Expires" };

export async function fleet(query, summary) {
  const part = await get("members", query);
  return [
    el("div", { class: "tiles", "data-key": "tiles" }, Object.keys(groups).map((group) => tile(group, summary.groups[group] ?? 0, query))),
    el("div", { class: "card scrolls", "data-key": "members" },
      el("table", { id: "members", "aria-label": "Members" },
        el("thead", {}, el("tr", {}, Object.keys(columns).map((column) => heading(column, query)))),
        el("tbody", {}, part.items.map(row))),
      part.total === 0 && empty(summary.groups.all ? "No member matches." : "There are no members yet. `muster ticket GRANT` prints the line to give a machine.")),
    pager("page", part),
  ];
}

function tile(group, count, query) {
  return button("group", { group }, { "aria-pressed": String(group === query.group) },
    el("strong", { class: count > 0 && alarming.includes(group) && "alarm" }, number(count)), groups[group]);
}

function heading(column, { sort, reverse }) {
  return el("th", { scope: "col", "aria-sort": column === sort && (reverse ? "descending" : "ascending") },
    button("sort", { column }, { class: "link" }, columns[column]));
}

function row(m) {
  const cells = [
    memberLink(m.name, { "data-stop": "" }), badge(m.state), m.grant,
    m.link ? el("span", { class: "linked" }, m.link) : none("none"), m.version || none(), when(m.syncedAt), expiry(m),
  ];
  return el("tr", { "data-key": m.name }, cells.map((cell) => el("td", {}, cell)));
}
