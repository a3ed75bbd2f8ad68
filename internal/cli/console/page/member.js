// The panel that shows one member, and its history.

import { byId, draw, el } from "./dom.js";
import { badge, button, claimFields, code, empty, expiry, explain, fields, pager, table, when } from "./parts.js";
import { applicant } from "./queue.js";
import { get, newest } from "./server.js";

const panel = byId("member");
let shown;

export function openMember(name) {
  shown = { name, page: 0 };
  panel.replaceChildren();
  drawPanel([]);
  panel.showModal();
  return refreshMember();
}

export function turnHistory(page) {
  shown.page = page;
  return refreshMember();
}

const problem = (error) => el("div", { class: "notice bad" }, explain(error));

const load = newest(async (asked) => {
  try {
    const detail = await get("member", { name: asked.name });
    return [describe(detail), await history(asked, detail)];
  } catch (error) {
    // A name that was denied or forgotten still has a history.
    return [problem(error), error.code === "not_found" && await history(asked, {})];
  }
});

export async function refreshMember() {
  if (!panel.open) return;
  const asked = shown;
  const content = await load(asked);
  if (content && asked === shown) drawPanel(content);
}

function drawPanel(content) {
  draw(panel,
    el("div", { class: "title", "data-key": "title" }, el("h2", { id: "member-name" }, shown.name), button("close", {}, { autofocus: "" }, "Close")),
    content);
}

function describe({ member: m, row, claims, waiting }) {
  return el("section", { "data-key": "member" },
    fields([
      ["State", badge(m.state)], ["Reason", m.reason], ["Grant", m.grant], ["Role", m.role],
      ["Link", m.link ? `${row.link}, ${m.link.roundTripMs.toFixed(1)} ms` : row.link || "none"],
      ["Version", m.version], ["Kubernetes", m.kubernetesVersion], ["Addresses", m.addresses?.join(", ")],
      ["Joined", when(m.joinedAt)], ["Last sync", when(m.syncedAt)], ["Expires", expiry(row)], ["Released", m.releasedAt && when(m.releasedAt)],
      ["ID", code(m.id)], ["Fingerprint", code(m.fingerprint)], ["Evidence", m.evidence], ["Issuer", m.issuer], ["Subject", code(m.subject)],
      ...claimFields(claims),
    ]),
    m.state !== "revoked" && el("div", { class: "buttons", "data-key": `revoke ${m.id}` }, button("revoke", { name: m.name }, { class: "danger" }, "Revoke")),
    waiting && [el("h3", {}, "Waiting"), waiting.map(applicant)],
    m.certificates?.length > 0 && [
      el("h3", {}, "Certificates"),
      table(["Profile", "Fingerprint", "Keypair", "Expires"], m.certificates.map((c) =>
        [c.profile, el("code", { title: c.fingerprint }, c.fingerprint.slice(0, 16)), code(c.keypair), when(c.notAfter)])),
    ]);
}

// The server searches its whole log for a history, so that is asked for again
// only when the member has changed, or after a while, for what was refused.
async function history(asked, { member: m, waiting }) {
  const version = JSON.stringify([asked.page, m?.id, m?.state, m?.syncedAt, waiting?.length, Math.floor(Date.now() / 30_000)]);
  const section = (...content) => el("section", { id: "history", "data-key": "history" }, el("h3", {}, "History"), content);
  try {
    if (asked.history?.version !== version) asked.history = { version, part: await get("history", { name: asked.name, page: asked.page }) };
  } catch (error) {
    return section(problem(error));
  }
  const { part } = asked.history;
  if (part.total === 0) return section(empty("The audit log has no entry for this name."));
  return section(
    table(["When", "What", "Who", "Detail"], part.items.map((e) => [when(e.time), e.action, e.actor, e.detail])),
    pager("history", part));
}
