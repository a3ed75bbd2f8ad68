// The Keysets view: each keyset, and the progress of its rotation.

import {
  badge, button, code, count, memberLink, number, pager, relativeTime, table, withCommands,
} from "./components.js";
import { el } from "./dom.js";
import { noMatchNotice } from "./filters.js";

const steps = ["stage", "promote", "retire"];
const signerLabels = { generated: "a generated key", imported: "an imported key", cluster: "the cluster's CSR API" };

export const keysetsView = {
  route: "keysets",
  render: (keysets, query) => (keysets.length > 0 ? keysets.map(keysetCard) : noMatchNotice("keyset", query)),
};

function keysetCard({ name, signer, keypairs, rotation, serverTooOld }) {
  const attributes = {
    class: "card keyset", "data-key": `keyset ${name}`, "data-stop": "", tabindex: -1, "aria-label": name,
  };
  const rows = keypairs.map((pair) => [code(pair.id), badge(pair.state), pair.subject, relativeTime(pair.notAfter)]);

  return el("article", attributes,
    el("h2", {}, name, " ", el("span", { class: "faint" }, `signs with ${signerLabels[signer] ?? signer}`)),
    table(["Keypair", "State", "Subject", "Expires"], rows),
    rotation && rotationSection(name, rotation),
    serverTooOld && keypairs.length > 1 && el("p", { class: "caution" }, withCommands(
      "The server is too old to report on a rotation. Run the next step of `muster ca rotate` with `--dry-run`.")));
}

function rotationSection(name, { next, members, ready, blocking, skipped, otherBlockers = [] }) {
  const stepItem = (step, i) =>
    el("li", { class: i < steps.indexOf(next) && "completed", "aria-current": step === next && "step" }, step);
  const isBlocked = blocking.total > 0 || otherBlockers.length > 0;

  return el("section", { class: "rotation", "aria-label": "Rotation" },
    el("ol", {}, steps.map(stepItem)),
    members > 0 && [
      el("progress", { value: ready, max: members, "aria-label": "Members that are ready" }),
      el("p", {}, el("strong", {}, `${number(ready)} of ${number(members)}`), ` members are ready for ${next}.`),
    ],
    el("p", { class: isBlocked && "alarm" }, isBlocked
      ? `The server would refuse ${next} now.`
      : `No member blocks ${next}. The dry run makes the remaining checks.`),
    otherBlockers.map((blocker) => el("p", { class: "alarm" }, blocker)),
    holdupList("blocking", `Blocked by ${count(blocking.total, "member")}`, blocking, "page"),
    holdupList("skipped", `Not ready, but not blocking: ${count(skipped.total, "member")}`, skipped, "skippedPage"),
    el("p", { "data-key": "next" },
      "Next: ", code(`muster ca rotate ${next} ${name}`), " ", button("dryRun", { name, step: next }, {}, "Dry run")));
}

function holdupList(kind, title, page, pageParameter) {
  if (page.total === 0) return false;

  const rows = page.items.map(({ name, reason, fix }) => [memberLink(name), reason, withCommands(fix)]);
  return el("div", { class: kind, "data-list": "", "data-key": kind },
    el("h3", {}, title),
    el("div", { class: "scrolls" }, table(["Name", "Reason", "Fix"], rows, page.items.map(({ name }) => name))),
    pager(pageParameter, page));
}
