// The panel that shows one member and its history.

import { dropStaleResults, get } from "./api.js";
import {
  badge, button, claimFields, code, emptyNotice, errorText, expiry, fields, pager, relativeTime, table,
} from "./components.js";
import { byId, draw, el } from "./dom.js";
import { applicantCard } from "./queue.js";

const historyMaxAgeMs = 30_000;

const panel = byId("member");

// selection has the name of the member that is shown, the page number of its history, and the cached history.
let selection;

export function openMember(name) {
  selection = { name, page: 0 };
  panel.replaceChildren();
  drawPanel([]);
  panel.showModal();
  return refreshMember();
}

export function showHistoryPage(page) {
  selection.page = page;
  return refreshMember();
}

const errorNotice = (error) => el("div", { class: "notice bad" }, errorText(error));

const loadContent = dropStaleResults(async (requested) => {
  try {
    const details = await get("member", { name: requested.name });
    return [detailsSection(details), await historySection(requested, details)];
  } catch (error) {
    // A member that was denied or forgotten no longer exists, but its name still has a history.
    return [errorNotice(error), error.code === "not_found" && await historySection(requested, {})];
  }
});

export async function refreshMember() {
  if (!panel.open) return;

  // The user may open another member while the content is loading.
  const requested = selection;
  const content = await loadContent(requested);
  if (content && requested === selection) drawPanel(content);
}

function drawPanel(content) {
  const title = el("div", { class: "title", "data-key": "title" },
    el("h2", { id: "member-name" }, selection.name),
    button("close", {}, { autofocus: "" }, "Close"));
  draw(panel, title, content);
}

function detailsSection({ member, row, claims, waiting }) {
  const revokeButton = button("revoke", { name: member.name }, { class: "danger" }, "Revoke");
  return el("section", { "data-key": "member" },
    fields([
      ["State", badge(member.state)],
      ["Reason", member.reason],
      ["Grant", member.grant],
      ["Role", member.role],
      ["Link", member.link ? `${row.link}, ${member.link.roundTripMs.toFixed(1)} ms` : row.link || "none"],
      ["Version", member.version],
      ["Kubernetes", member.kubernetesVersion],
      ["Addresses", member.addresses?.join(", ")],
      ["Joined", relativeTime(member.joinedAt)],
      ["Last sync", relativeTime(member.syncedAt)],
      ["Expires", expiry(row)],
      ["Released", member.releasedAt && relativeTime(member.releasedAt)],
      ["ID", code(member.id)],
      ["Fingerprint", code(member.fingerprint)],
      ["Evidence", member.evidence],
      ["Issuer", member.issuer],
      ["Subject", code(member.subject)],
      ...claimFields(claims),
    ]),
    member.state !== "revoked" && el("div", { class: "buttons", "data-key": `revoke ${member.id}` }, revokeButton),
    waiting && [el("h3", {}, "Waiting"), waiting.map(applicantCard)],
    member.certificates?.length > 0 && [el("h3", {}, "Certificates"), certificateTable(member.certificates)]);
}

function certificateTable(certificates) {
  const rows = certificates.map((cert) => [
    cert.profile,
    el("code", { title: cert.fingerprint }, cert.fingerprint.slice(0, 16)),
    code(cert.keypair),
    relativeTime(cert.notAfter),
  ]);
  return table(["Profile", "Fingerprint", "Keypair", "Expires"], rows);
}

// loadHistory caches its result, because the server searches its whole audit log for each request. It asks again when
// the member changes. It also asks again after a while, because a refused request adds an entry without changing the
// member.
async function loadHistory(requested, { member, waiting }) {
  const period = Math.floor(Date.now() / historyMaxAgeMs);
  const memberVersion = [member?.id, member?.state, member?.syncedAt, waiting?.length];
  const version = JSON.stringify([requested.page, memberVersion, period]);
  if (requested.history?.version !== version) {
    const page = await get("history", { name: requested.name, page: requested.page });
    requested.history = { version, page };
  }
  return requested.history.page;
}

async function historySection(requested, details) {
  const section = (...content) =>
    el("section", { id: "history", "data-key": "history" }, el("h3", {}, "History"), content);

  let page;
  try {
    page = await loadHistory(requested, details);
  } catch (error) {
    return section(errorNotice(error));
  }
  if (page.total === 0) return section(emptyNotice("The audit log has no entry for this name."));

  const rows = page.items.map((entry) => [relativeTime(entry.time), entry.action, entry.actor, entry.detail]);
  return section(table(["When", "What", "Who", "Detail"], rows), pager("history", page));
}
