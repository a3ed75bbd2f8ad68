// The Fleet view: the members that need attention, and then the table of all members with its filters.

import {
  badge, button, count, emptyNotice, memberLink, number, pager, placeholder, relativeTime, table, withCommands,
} from "./components.js";
import { byId, el } from "./dom.js";
import { facetMenu, groupLabels, hasFilters, listHeading, noMatchNotice } from "./filters.js";

const urgentGroups = ["locked", "overdue", "attention"];

const columnLabels = {
  name: "Name", state: "State", health: "Health", grant: "Grant", link: "Link", version: "Version",
  synced: "Last sync", expires: "Expires",
};

export const fleetView = { route: "members", render };

function render(page, query) {
  const emptyContent = hasFilters(query)
    ? noMatchNotice("member", query)
    : emptyNotice("There are no members yet. Run `muster ticket GRANT` to get a ticket for a machine.");

  return [
    page.attention.total > 0 && attentionSection(page.attention),
    page.incomplete && el("p", { class: "notice caution", "data-key": "incomplete" },
      "Other members may need attention too, because ", withCommands(page.incomplete), "."),
    el("div", { class: "tiles", "data-key": "tiles" },
      Object.keys(groupLabels).map((group) => tile(group, page.counts.group ?? [], query))),
    el("div", { class: "filters", "data-key": "filters" },
      ["grant", "label", "version", "link"].map((facet) => facetMenu(facet, page.counts, query))),
    el("section", { "data-list": "", "data-key": "members" },
      listHeading(count(page.total, "member"), query),
      el("div", { class: "card", "data-key": "table" },
        el("table", { id: "members", class: "stacks", "aria-label": "Members" },
          el("thead", {}, el("tr", {}, Object.keys(columnLabels).map((column) => heading(column, query)))),
          el("tbody", {}, page.items.map(row))),
        page.total === 0 && emptyContent),
      pager("page", page)),
  ];
}

// revealMembers scrolls to the table of members if it starts in the lower half of the window, or further down. The
// members that need attention could otherwise keep the results of a search off the screen.
export function revealMembers() {
  const list = byId("members")?.closest("[data-list]");
  if (list?.getBoundingClientRect().top > innerHeight / 2) list.scrollIntoView();
}

function attentionSection(page) {
  const concernText = ({ kind, reason, fix }) => el("div", { class: "concern" },
    el("p", {}, badge(kind), " ", reason),
    el("p", { class: "faint" }, "Fix: ", withCommands(fix)));
  const rows = page.items.map((member) => [memberLink(member.name), member.grant, member.concerns.map(concernText)]);

  return el("section", { id: "attention", class: "card", "data-list": "", "data-key": "attention" },
    el("h2", {}, "Needs attention ", el("span", { class: "faint" }, count(page.total, "member"))),
    el("div", { class: "scrolls" },
      table(["Name", "Grant", "Reason"], rows, page.items.map((member) => member.name))),
    pager("attentionPage", page));
}

function tile(group, counts, query) {
  const size = counts.find(({ value }) => value === group)?.count ?? 0;
  return button("group", { group }, { "aria-pressed": String(group === (query.get("group") ?? "all")) },
    el("strong", { class: size > 0 && urgentGroups.includes(group) && "alarm" }, number(size)),
    groupLabels[group]);
}

function heading(column, query) {
  const isSorted = column === (query.get("sort") ?? "name");
  const isReversed = query.get("reverse") === "true";
  const reverse = isSorted && !isReversed ? "true" : "";
  return el("th", { scope: "col", "aria-sort": isSorted && (isReversed ? "descending" : "ascending") },
    button("sort", { column, reverse }, { class: "link" }, columnLabels[column]));
}

function row(member) {
  const cells = {
    name: [
      memberLink(member.name, { "data-stop": "" }),
      member.matchedIn && el("small", { class: "faint" }, ` found in its ${member.matchedIn}`),
    ],
    state: badge(member.state),
    health: member.health ? el("span", { class: healthStyle(member) }, member.health) : placeholder(),
    grant: member.grant,
    link: member.link === "none" ? placeholder("none") : el("span", { class: "linked" }, member.link),
    version: member.version || placeholder(),
    synced: relativeTime(member.syncedAt),
    expires: el("span", { class: member.overdue && "alarm" }, relativeTime(member.expiresAt)),
  };
  return el("tr", { "data-key": member.name },
    Object.entries(columnLabels).map(([column, label]) => el("td", { "data-label": label }, cells[column])));
}

const healthStyle = ({ health }) => /^(unhealthy|expired|overdue)/.test(health) && "alarm";
