// The actions that call the server. Each change is confirmed in a dialog first, and its outcome is shown afterwards.

import { post } from "./api.js";
import { button, code, errorText, fields } from "./components.js";
import { byId, draw, el } from "./dom.js";

const toastDurationMs = 8000;

const dialog = byId("ask");

// showDialog fills and opens the dialog. Polling never refreshes the dialog, so the request that is sent is the request
// that the user read. The focus starts on the button that only closes the dialog.
function showDialog(title, content, closeLabel, proceedButton) {
  const closeButton = button("close", {}, { autofocus: "" }, closeLabel);
  const buttons = el("div", { class: "buttons" }, closeButton, proceedButton);

  dialog.replaceChildren();
  draw(dialog, el("h2", { id: "ask-title" }, title), content, buttons);
  if (!dialog.open) dialog.showModal();
  closeButton.focus();
}

// confirm resolves to true if the user proceeds, and to false if the dialog is closed.
function confirm(title, content, label, style) {
  const proceedButton = el("button", { id: "proceed", class: style }, label);
  showDialog(title, content, "Cancel", proceedButton);

  return new Promise((resolve) => {
    dialog.onclose = () => {
      // The close event of the previous dialog can arrive after this dialog has opened.
      if (!dialog.open) resolve(false);
    };
    proceedButton.onclick = (event) => {
      // A double click on the button that opened the dialog must not also confirm it.
      if (event.detail > 1) return;
      proceedButton.disabled = true;
      resolve(true);
    };
  });
}

function showError(title, error) {
  showDialog(title, el("div", { class: "notice bad", role: "alert" }, errorText(error)), "Close");
}

let toastTimer;

function showToast(text) {
  draw(byId("done"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => draw(byId("done")), toastDurationMs);
}

const warningList = (warnings) => (warnings ?? []).map((warning) => el("p", { class: "caution" }, warning));

function nameList(heading, names) {
  return names && [el("p", {}, heading), el("ul", {}, names.map((name) => el("li", {}, code(name))))];
}

// send posts an action, and shows its outcome. The dialog stays open if the outcome has warnings or advice.
async function send(action, pastTense, request) {
  let outcome;
  try {
    outcome = await post(action, request);
  } catch (error) {
    showError(`Could not ${action} ${request.name}`, error);
    return;
  }

  let summary = `${outcome.name} ${outcome.changed ? pastTense : "unchanged"}`;
  if (outcome.nodeDeleted) summary += ", and its Node deleted";

  const remarks = [
    warningList(outcome.warnings),
    outcome.nodeError && warningList([`Its Node is not deleted: ${outcome.nodeError}`]),
    nameList("Its pods could read these Secrets; change them:", outcome.secrets),
    nameList("Its pods hold tokens of these service accounts, which work until the pods are deleted:",
      outcome.serviceAccounts),
  ].flat().filter(Boolean);

  if (remarks.length > 0) showDialog(summary, remarks, "Close");
  else dialog.close();
  showToast(summary);
}

const fingerprintField = (fingerprint) => fields([["Fingerprint", el("code", { class: "fingerprint" }, fingerprint)]]);

export async function approve({ name, fingerprint, consequence }) {
  const content = [
    fingerprintField(fingerprint),
    el("p", {}, "Check that the machine's agent shows the same fingerprint. ", consequence),
  ];
  if (await confirm(`Approve ${name}?`, content, "Approve", "primary")) {
    await send("approve", "approved", { name, fingerprint });
  }
}

export async function deny({ name, fingerprint, consequence }) {
  const content = [fingerprintField(fingerprint), el("p", {}, consequence)];
  if (await confirm(`Deny ${name}?`, content, "Deny", "danger")) {
    await send("deny", "denied", { name, fingerprint });
  }
}

export async function revoke({ name }) {
  const deleteNode = el("input", { type: "checkbox" });
  const content = [
    el("p", {},
      "The member loses its access at once. Its name, key and subject are blocked until you run ",
      code(`muster forget ${name}`), "."),
    el("label", {}, deleteNode, " Delete its Node too"),
  ];
  if (await confirm(`Revoke ${name}?`, content, "Revoke", "danger")) {
    await send("revoke", "revoked", { name, deleteNode: deleteNode.checked });
  }
}

// dryRun shows what the next step of a rotation would do. It changes nothing, so it needs no confirmation.
export async function dryRun({ name, step }) {
  const title = `Dry run: ${step} ${name}`;
  try {
    const { plan, warnings } = await post("rehearse", { name, step });
    const content = [
      el("p", {}, "All checks pass. The step would do this:"),
      el("ul", {}, plan.map((line) => el("li", {}, line))),
      warningList(warnings),
    ];
    showDialog(title, content, "Close");
  } catch (error) {
    showError(title, error);
  }
}
