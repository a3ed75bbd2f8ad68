// The filters above a list, and the notice for a list that they leave empty.

import { changeFilter, currentAddress } from "./address.js";
import { button, number } from "./components.js";
import { el } from "./dom.js";

export const groupLabels = {
  all: "Members", active: "Active", pending: "Pending", invited: "Invited", locked: "Locked", revoked: "Revoked",
  unlinked: "No link", overdue: "Overdue", attention: "Need attention",
};

// These parameters of the address are filters.
export const filterLabels = {
  search: "Search", group: "Group", grant: "Grant", label: "Label", version: "Version", link: "Link", name: "Member",
  actor: "Actor", action: "Action", since: "Since", until: "Until",
};

function activeFilters(query) {
  return [...query].filter(([name]) => Object.hasOwn(filterLabels, name)).map(([name, value]) => {
    const shown = name === "group" && Object.hasOwn(groupLabels, value) ? groupLabels[value] : value;
    return { name, value, text: `${filterLabels[name]}: ${shown}` };
  });
}

export const hasFilters = (query) => activeFilters(query).length > 0;

// facetMenu offers the values of a facet, each with the number of items that the list would have with that value.
export function facetMenu(facet, counts, query) {
  // Several labels can be selected, so their menu only adds a label.
  const selected = facet === "label" ? "" : query.get(facet) ?? "";
  const values = [...counts[facet] ?? []];
  if (selected && !values.some(({ value }) => value === selected)) values.unshift({ value: selected, count: 0 });

  const options = values.map(({ value, count }) =>
    el("option", { value, "data-key": value }, `${value} (${number(count)})`));
  return el("label", { class: "field", "data-key": facet }, filterLabels[facet],
    el("select", { "data-facet": facet, "data-value": selected },
      el("option", { value: "" }, facet === "label" ? "Add a label" : "All"), options));
}

export function selectFacet(menu) {
  const { facet } = menu.dataset;
  if (facet !== "label") {
    changeFilter({ [facet]: menu.value });
    return;
  }

  const labels = new Set([...currentAddress().query.getAll("label"), menu.value]);
  menu.value = "";
  changeFilter({ label: [...labels] });
}

export function removeFilter({ name, value }) {
  changeFilter({ [name]: currentAddress().query.getAll(name).filter((other) => other !== value) });
}

// listHeading shows the size of a list, a button to remove each filter, and the button that exports the list.
export function listHeading(size, query) {
  const chips = activeFilters(query).map(({ name, value, text }) => {
    const attributes = { class: "chip", "data-key": `${name} ${value}`, "aria-label": `Remove the filter ${text}` };
    return button("removeFilter", { name, value }, attributes, text, " ×");
  });
  return el("div", { class: "list-heading", "data-key": "heading" },
    el("strong", { id: "size", role: "status" }, size), chips,
    button("export", {}, { "data-key": "export" }, "Export CSV"));
}

// noMatchNotice names the filters that leave a list empty.
export function noMatchNotice(noun, query) {
  const filters = activeFilters(query).map(({ text }) => text).join(", ");
  return el("div", { class: "empty", "data-key": "no match" },
    el("p", {}, `No ${noun} matches these filters. ${filters}`),
    button("clearFilters", {}, {}, "Clear the filters"));
}
