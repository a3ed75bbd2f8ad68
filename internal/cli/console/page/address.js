// Keeps the page's state in the fragment of its URL, as in "#fleet?grant=paris&member=worker-1". Reloading, Back and a
// copied URL therefore all restore that state. The URL never holds the session.

// These parameters belong to the member's panel. All others belong to the view.
const panelParameters = ["member", "historyPage", "otherPage"];

// currentAddress returns the name of the view, and the parameters of the view and of the panel.
export function currentAddress() {
  const [view, ...rest] = location.hash.slice(1).split("?");
  const all = new URLSearchParams(rest.join("?"));
  const select = (wanted) => new URLSearchParams([...all].filter(([name]) => wanted(name)));
  return {
    view: view || "fleet",
    all,
    query: select((name) => !panelParameters.includes(name)),
    panel: select((name) => panelParameters.includes(name)),
  };
}

let onNavigate = () => {};

// listen calls handler whenever the address changes.
export function listen(handler) {
  onNavigate = handler;
  addEventListener("hashchange", handler);
}

// navigate changes some parameters. A value may be a list, and an empty value removes the parameter. With replace, the
// change gets no entry of its own in the browser's history.
export function navigate(changes, { replace = false } = {}) {
  const { view, all } = currentAddress();
  for (const [name, values] of Object.entries(changes)) {
    all.delete(name);
    for (const value of [values].flat().filter(Boolean)) all.append(name, value);
  }

  const fragment = all.size > 0 ? `#${view}?${all}` : `#${view}`;
  if (fragment === location.hash) return;
  if (replace) history.replaceState(null, "", fragment);
  else history.pushState(null, "", fragment);
  onNavigate();
}

// changeFilter is like navigate, and also returns to the first page.
export const changeFilter = (changes, options) => navigate({ page: "", ...changes }, options);

export const openMember = (name) => navigate({ member: name, historyPage: "", otherPage: "" });
export const closeMember = () => openMember("");

// takeCode removes the one-time code from the URL and returns it. It returns null if the URL has no code.
export function takeCode() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!location.hash.startsWith("#code=")) return null;

  const view = parameters.get("view") ?? "fleet";
  history.replaceState(null, "", `#${view.startsWith("code=") ? "fleet" : view}`);
  return parameters.get("code");
}
