// The Approvals view: the keys that wait for a decision, each with its evidence.

import { get } from "./api.js";
import { button, claimFields, code, emptyNotice, fields, memberLink, pager, relativeTime } from "./components.js";
import { el } from "./dom.js";

const requestLabels = {
  join: "asks to join",
  replace: "asks to replace the member with this name",
  unlock: "offers a new key for a locked member",
};

// The confirmation dialog shows these, by action and by kind of request.
const consequences = {
  approve: {
    join: "The machine gets its grant's certificates and secrets.",
    replace: "This machine takes the member's place, and the current machine loses its access.",
    unlock: "The member is unlocked, and every other holder of its old key loses access.",
  },
  deny: {
    join: "The machine is refused.",
    replace: "The current member does not change.",
    unlock: "The member stays locked.",
  },
};

export async function queueView(query) {
  const page = await get("queue", query);
  const emptyText = query.search ? "No waiting machine matches the search." : "No machine is waiting for approval.";
  return [
    el("div", { class: "cards", "data-key": "queue" }, page.items.map(applicantCard)),
    page.total === 0 && emptyNotice(emptyText),
    pager("page", page),
  ];
}

export function applicantCard({ member, wish: request, reason, key, claims, admitted }) {
  const decisionButton = (action, label, style) => {
    const revokes = action === "deny" && admitted;
    const consequence = revokes ? "This member was active before, so it is revoked." : consequences[action][request];
    return button(action, { name: member, fingerprint: key.fingerprint, consequence }, { class: style }, label);
  };

  const attributes = {
    class: "card applicant", "data-key": `${member} ${key.key}`, "data-stop": "", tabindex: -1, "aria-label": member,
  };
  const label = admitted ? "needs approval again" : requestLabels[request];
  return el("article", attributes,
    el("h2", {}, memberLink(member), " ", el("span", { class: request === "join" ? "faint" : "caution" }, label)),
    fields([
      ["Fingerprint", el("code", { class: "fingerprint" }, key.fingerprint)],
      ["New name", key.name !== member && key.name],
      ["Reason", reason],
      ["Asked", !admitted && relativeTime(key.since)],
      ["Grant", key.grant],
      ["Evidence", key.copy ? "none: the machine holds the locked key" : key.evidence],
      ["Issuer", key.issuer],
      ["Subject", code(key.subject)],
      ["Addresses", key.attested?.join(", ")],
      ...claimFields(key.copy ? [] : claims),
    ]),
    el("div", { class: "buttons" },
      decisionButton("approve", "Approve", "primary"),
      decisionButton("deny", "Deny", "danger")));
}
