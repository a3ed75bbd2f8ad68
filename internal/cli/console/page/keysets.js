// The Keysets view: each keyset, and the progress of its rotation.

import { get } from "./api.js";
import { badge, button, code, emptyNotice, memberLink, number, relativeTime, table } from "./components.js";
import { el } from "./dom.js";

const steps = ["stage", "promote", "retire"];
const signerLabels = { generated: "a generated key", imported: "an imported key", cluster: "the cluster's CSR API" };

// What members must have done before each step.
const readyLabels = {
  promote: "have synced since the new keypair was staged",
  retire: "no longer need the old keypair",
};

export async function keysetsView({ search }) {
  const all = await get("keysets");
  const matching = all.filter((keyset) => keyset.name.includes(search.trim().toLowerCase()));
  return [matching.map(keysetCard), matching.length === 0 && emptyNotice("No keyset matches the search.")];
}

function keysetCard(keyset) {
  const { name, signer, keypairs } = keyset;
  const attributes = {
    class: "card keyset", "data-key": `keyset ${name}`, "data-stop": "", tabindex: -1, "aria-label": name,
  };
  const rows = keypairs.map((pair) => [code(pair.id), badge(pair.state), pair.subject, relativeTime(pair.notAfter)]);

  return el("article", attributes,
    el("h2", {}, name, " ", el("span", { class: "faint" }, `signs with ${signerLabels[signer] ?? signer}`)),
    table(["Keypair", "State", "Subject", "Expires"], rows),
    keyset.next && rotationSection(keyset));
}

function rotationSection({ name, next, progress }) {
  const stepItem = (step, i) =>
    el("li", { class: i < steps.indexOf(next) && "completed", "aria-current": step === next && "step" }, step);
  const dryRunButton = button("dryRun", { name, step: next }, {}, "Dry run");

  return el("section", { class: "rotation", "aria-label": "Rotation" },
    el("ol", {}, steps.map(stepItem)),
    progress?.total > 0 && progressBar(progress, readyLabels[next]),
    el("p", {}, "Next: ", code(`muster ca rotate ${next} ${name}`), " ", dryRunButton));
}

function progressBar({ ready, total, behind }, readyLabel) {
  const links = behind.map((name) => memberLink(name, { "data-key": name }));
  const unnamed = total - ready - behind.length;
  return [
    el("progress", { value: ready, max: total, "aria-label": "Members that are ready" }),
    el("p", {}, el("strong", {}, `${number(ready)} of ${number(total)}`), ` members ${readyLabel}.`),
    links.length > 0 && el("p", { class: "names" }, "Not ready:", links, unnamed > 0 && `and ${number(unnamed)} more`),
  ];
}
