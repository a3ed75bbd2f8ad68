// The keysets, and how far a rotation has come.

import { el } from "./dom.js";
import { badge, button, code, empty, memberLink, number, table, when } from "./parts.js";
import { get } from "./server.js";

const steps = ["stage", "promote", "retire"];
const signers = { generated: "a generated key", imported: "an imported key", cluster: "the cluster's CSR API" };
const readiness = { promote: "have synced since the new keypair was staged", retire: "no longer need the old keypair" };

export async function keysets({ search }) {
  const all = (await get("keysets")).filter((k) => k.name.includes(search.trim().toLowerCase()));
  return [all.map(keyset), all.length === 0 && empty("No keyset matches.")];
}

function keyset(k) {
  return el("article", { class: "card keyset", "data-key": `keyset ${k.name}`, "data-stop": "", tabindex: -1, "aria-label": k.name },
    el("h2", {}, k.name, " ", el("span", { class: "faint" }, `signs with ${signers[k.signer] ?? k.signer}`)),
    table(["Keypair", "State", "Subject", "Expires"], k.keypairs.map((p) => [code(p.id), badge(p.state), p.subject, when(p.notAfter)])),
    k.next && rotation(k));
}

function rotation({ name, next, progress }) {
  return el("section", { class: "rotation", "aria-label": "Rotation" },
    el("ol", {}, steps.map((step, i) => el("li", { class: i < steps.indexOf(next) && "taken", "aria-current": step === next && "step" }, step))),
    progress?.total > 0 && members(progress, readiness[next]),
    el("p", {}, "Next: ", code(`muster ca rotate ${next} ${name}`), " ", button("rehearse", { name, step: next }, {}, "Dry run")));
}

function members({ ready, total, behind }, what) {
  const more = total - ready - behind.length;
  return [
    el("progress", { value: ready, max: total, "aria-label": "Members that are ready" }),
    el("p", {}, el("strong", {}, `${number(ready)} of ${number(total)}`), ` members ${what}.`),
    behind.length > 0 && el("p", { class: "names" }, "Behind:", behind.map((name) => memberLink(name, { "data-key": name })), more > 0 && `and ${number(more)} more`),
  ];
}
