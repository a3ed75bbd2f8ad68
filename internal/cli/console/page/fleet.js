// The Fleet view: the table of members, under a tile for each group of members.

import { get } from "./api.js";
import {
  badge, button, emptyNotice, expiry, memberLink, number, pager, placeholder, relativeTime,
} from "./components.js";
import { el } from "./dom.js";

const groupLabels = {
  all: "Members", active: "Active", pending: "Pending", invited: "Invited", locked: "Locked", revoked: "Revoked",
  unlinked: "No link", overdue: "Overdue",
};
const groupsThatNeedAttention = ["locked", "overdue"];

const columnLabels = {
  name: "Name", state: "State", grant: "Grant", link: "Link", version: "Version", synced: "Last sync",
  expires: "Expires",
};

export async function fleetView(query, summary) {
  const page = await get("members", query);
  const tiles = Object.keys(groupLabels).map((group) => tile(group, summary.groups[group] ?? 0, query));
  const emptyText = summary.groups.all
    ? "No member matches."
    : "There are no members yet. Run `muster ticket GRANT` to get a ticket for a machine.";

  return [
    el("div", { class: "tiles", "data-key": "tiles" }, tiles),
    el("div", { class: "card scrolls", "data-key": "members" },
      el("table", { id: "members", "aria-label": "Members" },
        el("thead", {}, el("tr", {}, Object.keys(columnLabels).map((column) => heading(column, query)))),
        el("tbody", {}, page.items.map(row))),
      page.total === 0 && emptyNotice(emptyText)),
    pager("page", page),
  ];
}

function tile(group, count, query) {
  const needsAttention = count > 0 && groupsThatNeedAttention.includes(group);
  return button("group", { group }, { "aria-pressed": String(group === query.group) },
    el("strong", { class: needsAttention && "alarm" }, number(count)),
    groupLabels[group]);
}

function heading(column, { sort, reverse }) {
  return el("th", { scope: "col", "aria-sort": column === sort && (reverse ? "descending" : "ascending") },
    button("sort", { column }, { class: "link" }, columnLabels[column]));
}

function row(member) {
  const cells = [
    memberLink(member.name, { "data-stop": "" }),
    badge(member.state),
    member.grant,
    member.link ? el("span", { class: "linked" }, member.link) : placeholder("none"),
    member.version || placeholder(),
    relativeTime(member.syncedAt),
    expiry(member),
  ];
  return el("tr", { "data-key": member.name }, cells.map((cell) => el("td", {}, cell)));
}
