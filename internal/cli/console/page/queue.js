// The keys that wait for a decision, each with its evidence.

import { el } from "./dom.js";
import { button, claimFields, code, empty, fields, memberLink, pager, when } from "./parts.js";
import { get } from "./server.js";

const wishes = { join: "asks to join", replace: "asks to replace the member of this name", unlock: "offers a new key for a locked member" };

const consequences = {
  approve: {
    join: "The machine gets its grant's certificates and secrets.",
    replace: "The machine takes the member's place, and the present one is shut out.",
    unlock: "The member is unlocked, and every other holder of its old key is shut out.",
  },
  deny: { join: "The machine is turned away.", replace: "The present member stays as it is.", unlock: "The member stays locked." },
};

export async function queue(query) {
  const part = await get("queue", query);
  return [
    el("div", { class: "cards", "data-key": "queue" }, part.items.map(applicant)),
    part.total === 0 && empty(query.search ? "No machine that waits matches." : "No machine waits for approval."),
    pager("page", part),
  ];
}

export function applicant({ member, wish, reason, key, claims, admitted }) {
  const decide = (action, label, style) => {
    const consequence = action === "deny" && admitted ? "This member has been active, so it is revoked." : consequences[action][wish];
    return button(action, { name: member, fingerprint: key.fingerprint, consequence }, { class: style }, label);
  };
  return el("article", { class: "card applicant", "data-key": `${member} ${key.key}`, "data-stop": "", tabindex: -1, "aria-label": member },
    el("h2", {}, memberLink(member), " ", el("span", { class: wish === "join" ? "faint" : "caution" }, admitted ? "needs approval again" : wishes[wish])),
    fields([
      ["Fingerprint", el("code", { class: "fingerprint" }, key.fingerprint)],
      ["New name", key.name !== member && key.name],
      ["Reason", reason],
      ["Asked", !admitted && when(key.since)],
      ["Grant", key.grant],
      ["Evidence", key.copy ? "none: it holds the locked key" : key.evidence],
      ["Issuer", key.issuer],
      ["Subject", code(key.subject)],
      ["Addresses", key.attested?.join(", ")],
      ...claimFields(key.copy ? [] : claims),
    ]),
    el("div", { class: "buttons" }, decide("approve", "Approve", "primary"), decide("deny", "Deny", "danger")));
}
