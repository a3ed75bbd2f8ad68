// The actions that call the server. Each change is confirmed in a dialog first, and its outcome is shown afterwards.

import { get, post } from "./api.js";
import { code, count, errorText, fields, fingerprintCode, loadingNotice, table } from "./components.js";
import { Dialog, showToast } from "./dialog.js";
import { el } from "./dom.js";
import * as selection from "./selection.js";

const maxReasonLength = 120;

const decisions = {
  approve: {
    label: "Approve",
    pastTense: "approved",
    style: "primary",
    consequences: {
      join: "The machine gets its grant's certificates and secrets.",
      return: "The member gets its certificates and secrets again.",
      replace: "This machine takes the member's place, and the current machine loses its access.",
      unlock: "The member is unlocked, and every other holder of its old key loses access.",
    },
  },
  deny: {
    label: "Deny",
    pastTense: "denied",
    style: "danger",
    consequences: {
      join: "The machine is refused.",
      return: "This member was active before, so it is revoked.",
      replace: "The current member does not change.",
      unlock: "The member stays locked.",
    },
  },
};

const warningList = (warnings) => (warnings ?? []).map((warning) => el("p", { class: "caution" }, warning));

function nameList(heading, names) {
  return names && [el("p", {}, heading), el("ul", {}, names.map((name) => el("li", {}, code(name))))];
}

// showFailure says that an action has failed. Without an answer, it is not known whether the action has failed.
function showFailure(dialog, what, error) {
  if (!["no_console", "unavailable"].includes(error.code)) {
    dialog.showError(`Could not ${what}`, error);
    return;
  }

  dialog.show(`No answer to the request to ${what}`, [
    el("div", { class: "notice bad", role: "alert" }, errorText(error)),
    el("p", {}, "The change may have been made. Check the Audit view, or run ", code("muster audit log"), "."),
  ]);
}

// send posts an action, and shows its outcome. The dialog stays open if the outcome has warnings or advice.
async function send(dialog, { route, request, what, done }) {
  let outcome;
  try {
    outcome = await post(route, request);
  } catch (error) {
    showFailure(dialog, what, error);
    return;
  }

  let summary = outcome.changed ? done : `${outcome.name} unchanged`;
  if (outcome.nodeDeleted) summary += ", and its Node deleted";

  const remarks = [
    warningList(outcome.warnings),
    outcome.nodeError && warningList([`Its Node is not deleted: ${outcome.nodeError}`]),
    nameList("Its pods could read these Secrets; change them:", outcome.secrets),
    nameList("Its pods hold tokens of these service accounts, which work until the pods are deleted:",
      outcome.serviceAccounts),
  ].flat().filter(Boolean);

  if (remarks.length > 0) dialog.show(summary, remarks);
  else dialog.close();
  showToast(summary);
}

const pinned = ({ name, key }) => ({ name, fingerprint: key });

// decide approves or denies one key.
export async function decide({ decision, applicant }) {
  const key = JSON.parse(applicant);
  const { label, pastTense, style, consequences } = decisions[decision];
  const content = [
    fields([["Fingerprint", fingerprintCode(key.fingerprint)], ["Grant", key.grant]]),
    el("p", {},
      decision === "approve" && "Check that the machine's agent shows the same fingerprint. ",
      consequences[key.request]),
  ];

  const dialog = new Dialog();
  if (!await dialog.confirm(`${label} ${key.name}?`, content, label, style)) return;

  selection.set(key, false);
  await send(dialog, {
    route: decision, request: pinned(key), what: `${decision} ${key.name}`, done: `${key.name} ${pastTense}`,
  });
}

// decideSelected approves or denies all the selected keys.
export async function decideSelected({ decision }) {
  const keys = selection.all();
  if (keys.length === 0) return;

  const { label, style, consequences } = decisions[decision];
  const amount = count(keys.length, "key");
  // The ordinary joins come last, so that a long list of them cannot hide the other kinds.
  const content = ["replace", "unlock", "return", "join"].map((request) => {
    const group = keys.filter((key) => key.request === request);
    return group.length > 0 && [
      el("p", { class: request !== "join" && "caution" }, `${count(group.length, "key")}: ${consequences[request]}`),
      table(["Name", "Fingerprint", "Grant"], group.map((key) => [key.name, code(key.fingerprint), key.grant])),
    ];
  });

  const dialog = new Dialog();
  if (!await dialog.confirm(`${label} ${amount}?`, content, `${label} ${amount}`, style)) return;

  try {
    const results = await post(`${decision}-all`, keys.map(pinned));
    selection.clear();
    showResults(dialog, results, decisions[decision].pastTense);
  } catch (error) {
    showFailure(dialog, `${decision} ${amount}`, error);
  }
}

function showResults(dialog, results, pastTense) {
  const failed = results.filter((result) => result.error);
  const changed = results.filter((result) => result.outcome?.changed);
  const unchanged = results.length - failed.length - changed.length;
  const summary = [
    `${count(changed.length, "key")} ${pastTense}`,
    unchanged > 0 && `${unchanged} unchanged`,
    failed.length > 0 && `${failed.length} failed`,
  ].filter(Boolean).join(", ");

  const warnings = changed.flatMap((result) => result.outcome.warnings ?? []);
  const failureRows = failed.map(({ name, error }) => [name, errorText(error)]);
  if (failed.length > 0 || warnings.length > 0) {
    dialog.show(summary, [failed.length > 0 && table(["Name", "Error"], failureRows), warningList(warnings)]);
  } else {
    dialog.close();
  }
  showToast(summary);
}

// selectAll selects the keys on all pages of the list, except those that need a decision of their own.
export async function selectAll(query) {
  let result;
  try {
    result = (await get(`selectable?${query}`)).data;
  } catch (error) {
    showToast(`Could not select the keys: ${error.message}`);
    return;
  }

  for (const applicant of result.items) selection.set(selection.shownKey(applicant), true);
  const leftOut = [
    result.needOwnDecision > 0 &&
      `${count(result.needOwnDecision, "key")} that would replace or unlock a member, or that compete for a name`,
    result.overLimit > 0 && `${count(result.overLimit, "key")} over the limit for one step`,
  ].filter(Boolean);
  if (leftOut.length > 0) showToast(`Not selected: ${leftOut.join("; ")}.`);
}

export async function revoke({ member }) {
  const { name, id, fingerprint, grant, role } = JSON.parse(member);
  const deleteNode = el("input", { id: "delete-node", type: "checkbox" });
  const reason = el("input", { id: "reason", type: "text", maxlength: maxReasonLength, autocomplete: "off" });
  const content = [
    fields([["ID", code(id)], ["Fingerprint", fingerprintCode(fingerprint) || "none yet"], ["Grant", grant]]),
    el("p", {},
      "The member loses its access at once. Its name, key and subject are blocked until you run ",
      code(`muster forget ${name}`), "."),
    el("label", { class: "field" }, "Reason for the audit log (optional)", reason),
    role !== "cluster" && el("label", {}, deleteNode, " Delete its Node too"),
  ];

  const dialog = new Dialog();
  if (!await dialog.confirm(`Revoke ${name}?`, content, "Revoke", "danger")) return;

  const request = { name, id, reason: reason.value, deleteNode: deleteNode.checked };
  await send(dialog, { route: "revoke", request, what: `revoke ${name}`, done: `${name} revoked` });
}

export async function withdraw({ member }) {
  const { name, state, invitee, inviteeText } = JSON.parse(member);
  const content = [
    fields([["Invited", inviteeText]]),
    el("p", {},
      "That machine can no longer join with the invitation. ",
      state === "invited" ? "The name becomes free, and its secrets are deleted." : "The member does not change."),
  ];

  const dialog = new Dialog();
  if (!await dialog.confirm(`Withdraw the invitation for ${name}?`, content, "Withdraw", "danger")) return;

  await send(dialog, {
    route: "withdraw",
    request: { name, invitee },
    what: `withdraw the invitation for ${name}`,
    done: `Invitation for ${name} withdrawn`,
  });
}

// dryRun shows what the next step of a rotation would do. It changes nothing, so it needs no confirmation.
export async function dryRun({ name, step }) {
  const title = `Dry run: ${step} ${name}`;
  const dialog = new Dialog();
  dialog.show(title, loadingNotice());

  try {
    const { plan, warnings } = await post("rehearse", { name, step });
    dialog.show(title, [
      el("p", {}, "All checks pass. The step would do this:"),
      el("ul", {}, plan.map((line) => el("li", {}, line))),
      warningList(warnings),
    ]);
  } catch (error) {
    dialog.showError(title, error);
  }
}
