// The Approvals view: the keys that wait for a decision, each with its evidence.

import {
  button, code, count, emptyNotice, fields, fingerprintCode, memberLink, pager, relativeTime,
} from "./components.js";
import { el } from "./dom.js";
import { facetMenu, hasFilters, listHeading, noMatchNotice } from "./filters.js";
import * as selection from "./selection.js";

const requestLabels = {
  join: "asks to join",
  return: "needs approval again",
  replace: "asks to replace the member with this name",
  unlock: "offers a new key for a locked member",
};

export const queueView = { route: "queue", render };

function render(page, query, caller) {
  const emptyContent = hasFilters(query)
    ? noMatchNotice("waiting machine", query)
    : emptyNotice("No machine is waiting for approval.");
  const cards = page.items.map((applicant) => applicantCard(applicant, caller, { isSelectable: true }));

  return [
    el("div", { class: "filters", "data-key": "filters" },
      ["grant", "label"].map((facet) => facetMenu(facet, page.counts, query))),
    el("section", { "data-list": "", "data-key": "queue" },
      listHeading(count(page.total, "waiting key"), query),
      caller.mayDecide && selectionBar(page),
      el("div", { class: "cards", "data-key": "cards" }, cards),
      page.total === 0 && emptyContent,
      pager("page", page)),
  ];
}

function selectionBar(page) {
  const size = selection.all().length;
  if (size === 0 && page.total === 0) return false;

  return el("div", { id: "selection", class: "buttons", "data-key": "selection" },
    button("selectAll", {}, {}, "Select all"),
    size > 0 && [
      button("selectNone", {}, { "data-key": "none" }, "Select none"),
      button("decideSelected", { decision: "approve" }, { class: "primary", "data-key": "approve" },
        `Approve ${count(size, "key")}`),
      button("decideSelected", { decision: "deny" }, { class: "danger", "data-key": "deny" },
        `Deny ${count(size, "key")}`),
    ]);
}

export function applicantCard(applicant, caller, { isSelectable = false } = {}) {
  const { member, request, reason, key, claims } = applicant;
  const shown = selection.shownKey(applicant);
  const decisionButton = (decision, label, style) =>
    button("decide", { decision, applicant: JSON.stringify(shown) }, { class: style }, label);
  const checkbox = el("input", {
    type: "checkbox", "data-do": "select", "data-applicant": JSON.stringify(shown),
    checked: selection.has(shown) && "", "aria-label": `Select the key ${key.fingerprint} of ${member}`,
  });

  const attributes = {
    class: "card applicant", "data-key": `${member} ${key.key}`, "data-stop": "", tabindex: -1, "aria-label": member,
  };
  return el("article", attributes,
    el("h2", {},
      isSelectable && caller.mayDecide && checkbox, memberLink(member), " ",
      el("span", { class: request === "join" ? "faint" : "caution" }, requestLabels[request])),
    fields([
      ["Fingerprint", fingerprintCode(key.fingerprint)],
      ["New name", key.name !== member && key.name],
      ["Reason", reason],
      ["Asked", request !== "return" && relativeTime(key.since)],
      ["Grant", key.grant],
      ["Evidence", key.copy ? "none: the machine holds the locked key" : key.evidence],
      ["Issuer", key.issuer],
      ["Subject", code(key.subject)],
      ["Addresses", key.attested?.join(", ")],
      ...(key.copy ? [] : claimFields(claims)),
    ]),
    caller.mayDecide && el("div", { class: "buttons", "data-key": "decisions" },
      decisionButton("approve", "Approve", "primary"),
      decisionButton("deny", "Deny", "danger")));
}

function claimFields(claims) {
  if (!claims) return [["Claims", el("span", { class: "caution" }, "could not be loaded")]];
  return claims.map(({ claim, value }) => [code(claim), code(value)]);
}
