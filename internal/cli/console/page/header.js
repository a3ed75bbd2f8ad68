// The header: the tabs of the views, the administrator's name, and the theme.

import { number } from "./components.js";
import { byId, draw, el } from "./dom.js";

// drawHeader marks the selected view, which is null once the session has ended. summary may be undefined.
export function drawHeader(selected, summary) {
  const tab = (view, key, label, count, style) => {
    const attributes = {
      href: `#${view}`, "data-key": view, "aria-keyshortcuts": key, "aria-current": view === selected && "page",
    };
    return el("a", attributes, label, " ", count > 0 && el("span", { class: `count ${style}` }, number(count)));
  };

  draw(byId("tabs"), selected !== null && [
    tab("fleet", 1, "Fleet", summary?.attention, "urgent"),
    tab("queue", 2, "Approvals", summary?.waiting, "waiting"),
    (summary?.caller.maySeeKeysets ?? true) && tab("keysets", 3, "Keysets"),
    tab("audit", 4, "Audit"),
  ]);
  draw(byId("caller"), summary && describeCaller(summary.caller));
  document.title = summary?.waiting > 0 ? `(${summary.waiting}) muster` : "muster";
}

function describeCaller({ name, role, grants }) {
  if (!name) return "The server is too old to tell your role";
  return [el("strong", {}, name), ` (${role}${grants ? ` of ${grants.join(", ")}` : ""})`];
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

export function restoreTheme() {
  if (localStorage.getItem("theme")) setTheme(localStorage.getItem("theme"));
}

export function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = document.documentElement.dataset.theme ?? systemTheme;
  setTheme(current === "dark" ? "light" : "dark");
}

// The header stays on the screen, and its height varies. Whatever is scrolled into view must stop below it.
const header = document.querySelector("header");
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--header-height", `${header.offsetHeight}px`);
}).observe(header);
