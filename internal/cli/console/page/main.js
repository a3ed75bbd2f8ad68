// The entry point. It signs in, draws the page from the address and from three feeds, and routes each event.
//
// A view names the path of its data, and turns that data into elements. The function draw in dom.js then updates the
// page to match those elements.

import * as actions from "./actions.js";
import { changeFilter, closeMember, currentAddress, listen, navigate, openMember, takeCode } from "./address.js";
import { borrowSession, forgetSession, hasSession, signIn } from "./api.js";
import { applyAuditFilters, auditView } from "./audit.js";
import { emptyNotice, errorNotice, loadingNotice } from "./components.js";
import { dialogClosed, dismissDialog, isSending } from "./dialog.js";
import { byId, draw } from "./dom.js";
import { exportList } from "./export.js";
import { Feed } from "./feed.js";
import { removeFilter, selectFacet } from "./filters.js";
import { fleetView, revealMembers } from "./fleet.js";
import { restoreFocus } from "./focus.js";
import { drawHeader, restoreTheme, toggleTheme } from "./header.js";
import { keysetsView } from "./keysets.js";
import { drawPanel, panelPath } from "./member.js";
import { queueView } from "./queue.js";
import * as selection from "./selection.js";
import { handleShortcut } from "./shortcuts.js";
import { drawEnded, drawStatus } from "./status.js";

const statusIntervalMs = 250;

const views = new Map([["fleet", fleetView], ["queue", queueView], ["keysets", keysetsView], ["audit", auditView]]);

const summary = new Feed(handleAnswer);
const viewFeed = new Feed(handleAnswer);
const panelFeed = new Feed(handleAnswer);
const feeds = [summary, viewFeed, panelFeed];

// address is what the page shows. It lags behind the URL while an action is being sent, or shows its outcome.
let address = currentAddress();
// endedBy is the error that has ended the session, or null.
let endedBy = null;

function handleAnswer(feed) {
  if (feed.error?.code === "no_session") end(feed.error);
  else render();
}

// end stops all polling, and removes all data from the page.
function end(error) {
  endedBy = error;
  for (const feed of feeds) feed.follow(null);
  forgetSession();
  selection.clear();
  dismissDialog();
  draw(byId("done"));
  render();
}

function render() {
  // Until the caller is known, no action is offered.
  const caller = summary.data?.caller ?? {};
  drawHeader(endedBy ? null : address.view, summary.data);
  draw(byId("view"), !endedBy && viewContent(caller));
  drawPanel(endedBy ? null : address.panel.get("member"), panelFeed, caller);
  renderStatus();
  restoreFocus();
}

function viewContent(caller) {
  const view = views.get(address.view);
  if (!view) return emptyNotice("The console has no such view. Choose one above.");

  const { data, error } = viewFeed;
  const form = view.form?.(address.query);
  if (data !== undefined) return [form, view.render(data, address.query, caller)];
  return [form, error ? errorNotice(error) : loadingNotice()];
}

function renderStatus() {
  if (endedBy) drawEnded(endedBy);
  else drawStatus(feeds);
}

// showAddress makes the page match the URL.
function showAddress() {
  if (isSending() || endedBy) return;

  const previous = address;
  address = currentAddress();
  const isSameView = address.view === previous.view;
  const isSameMember = address.panel.get("member") === previous.panel.get("member");
  if (!isSameView) {
    selection.clear();
    scrollTo(0, 0);
  }
  if (!isSameView || !isSameMember) dismissDialog();

  const view = views.get(address.view);
  summary.follow("summary");
  viewFeed.follow(view ? `${view.route}?${address.query}` : null, { keepData: isSameView });
  panelFeed.follow(panelPath(address.panel), { keepData: isSameMember });

  const search = address.query.get("search") ?? "";
  if (byId("search").value !== search) byId("search").value = search;
  render();
}

async function handleNavigation() {
  const code = takeCode();
  if (code !== null) {
    try {
      await signIn(code);
      endedBy = null;
    } catch (error) {
      // Opening a used address again is harmless in a tab that already has a session.
      if (!hasSession()) end(error);
    }
  } else if (!hasSession() && !endedBy) {
    await borrowSession();
  }
  showAddress();
}

function refreshAll() {
  for (const feed of feeds) feed.refresh();
}

// changing wraps an action that may change something on the server.
const changing = (action) => async (data) => {
  await action(data);
  refreshAll();

  // The user may have pressed Back during the request. Following the URL now would close the dialog with the outcome.
  await dialogClosed();
  showAddress();
};

const thenRender = (action) => async (data, target) => {
  await action(data, target);
  render();
};

// A click on an element with data-do="NAME" runs the action NAME. The action gets the element and its data attributes.
const clickActions = {
  group: ({ group }) => changeFilter({ group: group === "all" ? "" : group }),
  sort: ({ column, reverse }) => changeFilter({ sort: column, reverse }),
  page: ({ parameter, page }, target) => {
    navigate({ [parameter]: page === "0" ? "" : page });
    target.closest("[data-list]")?.scrollIntoView();
    target.closest("[data-list]")?.querySelector(".scrolls")?.scrollTo(0, 0);
  },
  removeFilter,
  clearFilters: () => changeFilter(Object.fromEntries([...address.query.keys()].map((name) => [name, ""]))),
  open: ({ name }) => openMember(name),
  close: (_, target) => target.closest("dialog").close(),
  theme: toggleTheme,
  export: () => exportList(views.get(address.view).route, address.query),
  select: thenRender(({ applicant }, target) => selection.set(JSON.parse(applicant), target.checked)),
  selectAll: thenRender(() => actions.selectAll(address.query)),
  selectNone: thenRender(selection.clear),
  decide: changing(actions.decide),
  decideSelected: changing(actions.decideSelected),
  revoke: changing(actions.revoke),
  withdraw: changing(actions.withdraw),
  dryRun: actions.dryRun,
};

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-do]");
  if (target) clickActions[target.dataset.do]({ ...target.dataset }, target);
});
document.addEventListener("change", ({ target }) => target.dataset.facet && selectFacet(target));
document.addEventListener("submit", applyAuditFilters);
document.addEventListener("keydown", handleShortcut);
document.addEventListener("visibilitychange", () => {
  renderStatus();
  if (!document.hidden) refreshAll();
});

// A search gets one entry in the browser's history, and not one for each letter.
byId("search").addEventListener("input", ({ target }) => {
  changeFilter({ search: target.value }, { replace: currentAddress().query.has("search") && target.value !== "" });
  revealMembers();
});

// The event also comes when the page has closed the panel itself, and may come after the panel has opened again.
byId("member").addEventListener("close", ({ target }) => {
  if (!target.open && !endedBy && currentAddress().panel.has("member")) closeMember();
  restoreFocus();
});

restoreTheme();
setInterval(renderStatus, statusIntervalMs);
listen(handleNavigation);
await handleNavigation();
