// The entry point. It signs in, polls to keep the selected view current, and routes each click to its action.
//
// A view is an async function that fetches its data and returns elements. The views are in fleet.js, queue.js and
// keysets.js. The function draw in dom.js then updates the page to match those elements.

import { approve, deny, dryRun, revoke } from "./actions.js";
import { dropStaleResults, get, signIn } from "./api.js";
import { errorText, number } from "./components.js";
import { byId, draw } from "./dom.js";
import { fleetView } from "./fleet.js";
import { keysetsView } from "./keysets.js";
import { openMember, refreshMember, showHistoryPage } from "./member.js";
import { queueView } from "./queue.js";
import { handleShortcut } from "./shortcuts.js";

const pollIntervalMs = 1000;
const views = { "#fleet": fleetView, "#queue": queueView, "#keysets": keysetsView };

const query = { search: "", group: "all", sort: "name", reverse: false, page: 0 };
let summary;
let sessionRefused = false;

const selectedView = () => (Object.hasOwn(views, location.hash) ? location.hash : "#fleet");
const loadView = dropStaleResults(() => views[selectedView()]({ ...query }, summary));

async function drawView() {
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === selectedView() ? "page" : null;
  }

  const content = summary && await loadView();
  if (content) draw(byId("view"), content);
}

// setError shows an error above the view, or clears it if error is null. During an error the old content stays on the
// screen, but it is dimmed so that it does not look current.
function setError(error) {
  sessionRefused = error?.code === "no_session";
  document.body.classList.toggle("stale", Boolean(error));
  draw(byId("trouble"), error && errorText(error));
}

async function refresh() {
  try {
    summary = await get("summary");
    draw(byId("waiting"), summary.waiting > 0 && number(summary.waiting));
    document.title = summary.waiting > 0 ? `(${summary.waiting}) muster` : "muster";
    await Promise.all([drawView(), refreshMember()]);
    setError(null);
  } catch (error) {
    setError(error);
  }
}

async function poll() {
  if (!document.hidden && !sessionRefused) await refresh();
  setTimeout(poll, pollIntervalMs);
}

// updateQuery changes the query and redraws the view. It returns to the first page, unless the change names a page.
function updateQuery(change) {
  Object.assign(query, { page: 0 }, change);
  drawView().catch(setError);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = document.documentElement.dataset.theme ?? systemTheme;
  setTheme(current === "dark" ? "light" : "dark");
}

const thenRefresh = (action) => (data) => action(data).then(refresh);

// A click on an element with data-do="NAME" runs the action NAME. The action gets the element's data attributes, and
// the element.
const actions = {
  group: ({ group }) => updateQuery({ group }),
  sort: ({ column }) => updateQuery({ sort: column, reverse: column === query.sort && !query.reverse }),
  page: ({ page }) => {
    updateQuery({ page });
    scrollTo(0, 0);
  },
  open: ({ name }) => openMember(name),
  history: ({ page }) => showHistoryPage(page),
  close: (_, target) => target.closest("dialog").close(),
  theme: toggleTheme,
  approve: thenRefresh(approve),
  deny: thenRefresh(deny),
  revoke: thenRefresh(revoke),
  dryRun,
};

// handleNavigation runs when the page loads, and when the fragment of its address changes.
async function handleNavigation() {
  try {
    await signIn();
    sessionRefused = false;
  } catch (error) {
    // Opening a used address again is harmless in a tab that already has a session.
    if (!sessionStorage.getItem("session")) setError(error);
  }

  byId("search").value = "";
  updateQuery({ search: "" });
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-do]");
  if (target) actions[target.dataset.do]({ ...target.dataset }, target);
});
document.addEventListener("keydown", handleShortcut);
byId("search").addEventListener("input", (event) => updateQuery({ search: event.target.value }));
addEventListener("hashchange", handleNavigation);

if (localStorage.getItem("theme")) setTheme(localStorage.getItem("theme"));
await handleNavigation();
poll();
