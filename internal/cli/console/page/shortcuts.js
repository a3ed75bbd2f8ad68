// Keyboard shortcuts. Every control can also be reached with Tab.

import { byId } from "./dom.js";

// moveFocus moves to the next or the previous item of the view. A view marks its items with data-stop.
function moveFocus(step) {
  const items = [...byId("view").querySelectorAll("[data-stop]")];
  const current = items.findIndex((item) => item.contains(document.activeElement));
  items[current < 0 ? 0 : current + step]?.focus();
}

const turnPage = (step) => byId("view").querySelector(`[data-turn="${step}"]`)?.click();
const openView = (i) => document.querySelectorAll("nav a")[i].click();

const globalKeys = {
  1: () => openView(0),
  2: () => openView(1),
  3: () => openView(2),
  "/": () => byId("search").focus(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  "[": () => turnPage(-1),
  "]": () => turnPage(1),
};
const listKeys = { ...globalKeys, ArrowDown: globalKeys.j, ArrowUp: globalKeys.k };
const searchKeys = { ArrowDown: globalKeys.j, Enter: globalKeys.j };

function keysFor(focused) {
  if (focused === byId("search")) return searchKeys;
  return focused.closest("[data-stop]") ? listKeys : globalKeys;
}

export function handleShortcut(event) {
  // Some keyboard layouts type brackets with AltGr, which browsers also report as Ctrl and Alt.
  const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (modified || event.isComposing || document.querySelector("dialog[open]")) return;

  const keys = keysFor(event.target);
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
}
