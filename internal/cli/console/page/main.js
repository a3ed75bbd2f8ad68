// Keeps the chosen view current, and hands clicks to their actions.

import { approve, deny, rehearse, revoke } from "./acts.js";
import { byId, draw } from "./dom.js";
import { fleet } from "./fleet.js";
import { shortcut } from "./keys.js";
import { keysets } from "./keysets.js";
import { openMember, refreshMember, turnHistory } from "./member.js";
import { explain, number } from "./parts.js";
import { queue } from "./queue.js";
import { get, newest, signIn } from "./server.js";

const pollInterval = 1000;
const views = { "#fleet": fleet, "#queue": queue, "#keysets": keysets };
const query = { search: "", group: "all", sort: "name", reverse: false, page: 0 };
let summary;
let shutOut = false;

const chosen = () => (Object.hasOwn(views, location.hash) ? location.hash : "#fleet");
const loadView = newest(() => views[chosen()]({ ...query }, summary));

async function drawView() {
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === chosen() ? "page" : null;
  const content = summary && await loadView();
  if (content) draw(byId("view"), content);
}

// What is on the screen stays during trouble, but must not pass for current.
function report(error) {
  shutOut = error?.code === "no_session";
  document.body.classList.toggle("stale", Boolean(error));
  draw(byId("trouble"), error && explain(error));
}

async function refresh() {
  try {
    summary = await get("summary");
    draw(byId("waiting"), summary.waiting > 0 && number(summary.waiting));
    document.title = summary.waiting > 0 ? `(${summary.waiting}) muster` : "muster";
    await Promise.all([drawView(), refreshMember()]);
    report(null);
  } catch (error) {
    report(error);
  }
}

async function poll() {
  if (!document.hidden && !shutOut) await refresh();
  setTimeout(poll, pollInterval);
}

function select(change) {
  Object.assign(query, { page: 0 }, change);
  drawView().catch(report);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

const thenRefresh = (act) => (data) => act(data).then(refresh);

const actions = {
  group: ({ group }) => select({ group }),
  sort: ({ column }) => select({ sort: column, reverse: column === query.sort && !query.reverse }),
  page: ({ page }) => {
    select({ page });
    scrollTo(0, 0);
  },
  open: ({ name }) => openMember(name),
  history: ({ page }) => turnHistory(page),
  close: (_, target) => target.closest("dialog").close(),
  theme: () => {
    const now = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    setTheme(now === "dark" ? "light" : "dark");
  },
  approve: thenRefresh(approve), deny: thenRefresh(deny), revoke: thenRefresh(revoke), rehearse,
};

async function arrive() {
  try {
    await signIn();
    shutOut = false;
  } catch (error) {
    // A tab that has its session loses nothing by a spent address.
    if (!sessionStorage.getItem("session")) report(error);
  }
  byId("search").value = "";
  select({ search: "" });
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-do]");
  if (target) actions[target.dataset.do]({ ...target.dataset }, target);
});
document.addEventListener("keydown", shortcut);
byId("search").addEventListener("input", (event) => select({ search: event.target.value }));
addEventListener("hashchange", arrive);

if (localStorage.getItem("theme")) setTheme(localStorage.getItem("theme"));
await arrive();
poll();
