// The panel that shows one member and its history.

import { omittedNotice } from "./audit.js";
import {
  absoluteTime, badge, button, emptyNotice, errorNotice, fields, loadingNotice, pager, table, withCommands,
} from "./components.js";
import { byId, draw, el } from "./dom.js";
import { applicantCard } from "./queue.js";
import { ageIndicator } from "./status.js";

const panel = byId("member");

// panelPath returns the path of the panel's data, or null if no member is open.
export function panelPath(parameters) {
  const name = parameters.get("member");
  if (!name) return null;

  const pages = [...parameters].filter(([parameter]) => parameter !== "member");
  return `member?${new URLSearchParams([["name", name], ...pages])}`;
}

// drawPanel shows the named member, or closes the panel if there is no name.
export function drawPanel(name, { data, error }, caller) {
  if (!name) {
    panel.close();
    draw(panel);
    return;
  }

  const title = el("div", { class: "title", "data-key": "title" },
    el("h2", { id: "member-name" }, name, " ", data?.member && badge(data.member.state)),
    ageIndicator(),
    button("close", {}, { autofocus: "" }, "Close"));
  const notice = error ? errorNotice(error) : !data && loadingNotice();
  draw(panel, title, notice, data && [detailsSection(data, caller), historySection(data)]);

  if (!panel.open) {
    panel.showModal();
    panel.scrollTo(0, 0);
  }
}

function detailsSection({ member, sections, waiting }, caller) {
  // The key changes with the machine, so a button that has the focus never comes to mean another machine.
  return el("section", { id: "details", "data-key": `member ${member?.id}` },
    member ? actionButtons(member, caller) : emptyNotice("No member has this name."),
    (sections ?? []).map(({ headings, rows }) => (headings ? table(headings, rows) : fields(rows.map(formatField)))),
    waiting && el("div", { "data-key": "waiting" },
      el("h3", {}, "Waiting"), waiting.map((applicant) => applicantCard(applicant, caller))));
}

const formatField = ([label, value]) => [label, label === "Fix" ? withCommands(value) : value];

function actionButtons(member, caller) {
  const action = (name, label) =>
    button(name, { member: JSON.stringify(member) }, { class: "danger", "data-key": name }, label);
  return el("div", { class: "buttons", "data-key": "actions" },
    caller.mayRevoke && member.state !== "revoked" && action("revoke", "Revoke"),
    caller.mayDecide && member.invitee && action("withdraw", "Withdraw the invitation"));
}

function historySection({ member, history, historyError }) {
  if (historyError) return historyPart("history", "History", errorNotice(historyError));

  const otherTitle = member ? "Earlier members with this name, and other keys" : "History of this name";
  return [
    member && historyPart("history", "History of this member", entryTable(history.own, "historyPage")),
    (history.other.total > 0 || !member) &&
      historyPart("other-history", otherTitle, entryTable(history.other, "otherPage")),
    omittedNotice(history.omitted),
  ];
}

const historyPart = (id, title, content) =>
  el("section", { id, class: "history", "data-list": "", "data-key": id }, el("h3", {}, title), content);

function entryTable(page, pageParameter) {
  if (page.total === 0) return emptyNotice("The audit log has no such entry.");

  const rows = page.items.map((entry) => [absoluteTime(entry.time), entry.action, entry.actor, entry.detail]);
  return [table(["Time", "Action", "Actor", "Detail"], rows), pager(pageParameter, page)];
}
