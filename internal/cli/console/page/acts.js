// Asks before an act, and says what came of it.

import { byId, draw, el } from "./dom.js";
import { button, code, explain, fields } from "./parts.js";
import { post } from "./server.js";

const dialog = byId("ask");

// The dialog is never refreshed: what it shows is what is sent. The focus
// starts on the button that does nothing.
function show(title, content, leave, proceed) {
  const back = button("close", {}, { autofocus: "" }, leave);
  dialog.replaceChildren();
  draw(dialog, el("h2", { id: "ask-title" }, title), content, el("div", { class: "buttons" }, back, proceed));
  if (!dialog.open) dialog.showModal();
  back.focus();
}

// confirm resolves to true at a yes, and to false when the dialog closes.
function confirm(title, content, label, style) {
  const proceed = el("button", { id: "proceed", class: style }, label);
  show(title, content, "Cancel", proceed);
  return new Promise((resolve) => {
    dialog.onclose = () => dialog.open || resolve(false);
    proceed.onclick = (event) => {
      if (event.detail > 1) return; // the rest of a double click on the button that asked
      proceed.disabled = true;
      resolve(true);
    };
  });
}

const list = (heading, items) => items && [el("p", {}, heading), el("ul", {}, items.map((item) => el("li", {}, code(item))))];
const warnings = (all) => (all ?? []).map((warning) => el("p", { class: "caution" }, warning));
const refusal = (title, error) => show(title, el("div", { class: "notice bad", role: "alert" }, explain(error)), "Close");

let fading;

async function act(what, done, request) {
  let outcome;
  try {
    outcome = await post(what, request);
  } catch (error) {
    refusal(`Could not ${what} ${request.name}`, error);
    return;
  }
  const result = `${outcome.name} ${outcome.changed ? done : "unchanged"}${outcome.nodeDeleted ? ", and its Node deleted" : ""}`;
  const remarks = [
    warnings(outcome.warnings),
    outcome.nodeError && warnings([`Its Node is not deleted: ${outcome.nodeError}`]),
    list("Its pods could read these Secrets; change them:", outcome.secrets),
    list("Its pods hold tokens of these service accounts, which work until the pods are deleted:", outcome.serviceAccounts),
  ].flat().filter(Boolean);
  if (remarks.length > 0) show(result, remarks, "Close");
  else dialog.close();
  draw(byId("done"), result);
  clearTimeout(fading);
  fading = setTimeout(() => draw(byId("done")), 8000);
}

const key = (fingerprint) => fields([["Fingerprint", el("code", { class: "fingerprint" }, fingerprint)]]);

export async function approve({ name, fingerprint, consequence }) {
  const content = [key(fingerprint), el("p", {}, "Check that the machine's agent shows the same fingerprint. ", consequence)];
  if (await confirm(`Approve ${name}?`, content, "Approve", "primary")) await act("approve", "approved", { name, fingerprint });
}

export async function deny({ name, fingerprint, consequence }) {
  if (await confirm(`Deny ${name}?`, [key(fingerprint), el("p", {}, consequence)], "Deny", "danger")) await act("deny", "denied", { name, fingerprint });
}

export async function revoke({ name }) {
  const deleteNode = el("input", { type: "checkbox" });
  const content = [
    el("p", {}, "The member is shut out at once. Its name, key and subject stay barred until ", code(`muster forget ${name}`), "."),
    el("label", {}, deleteNode, " Delete its Node too"),
  ];
  if (await confirm(`Revoke ${name}?`, content, "Revoke", "danger")) await act("revoke", "revoked", { name, deleteNode: deleteNode.checked });
}

export async function rehearse({ name, step }) {
  const title = `Dry run: ${step} ${name}`;
  try {
    const { plan, warnings: all } = await post("rehearse", { name, step });
    show(title, [el("p", {}, "Nothing stands in the way. The step would do this:"), el("ul", {}, plan.map((line) => el("li", {}, line))), warnings(all)], "Close");
  } catch (error) {
    refusal(title, error);
  }
}
