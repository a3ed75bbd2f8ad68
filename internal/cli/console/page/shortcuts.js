// Keyboard shortcuts. Every control can also be reached with Tab.

import { byId } from "./dom.js";
import { stops } from "./focus.js";

// moveFocus moves to the next or the previous item of the view. A view marks its items with data-stop.
function moveFocus(step) {
  const items = stops();
  const current = items.findIndex((item) => item.contains(document.activeElement));
  items[current < 0 ? 0 : current + step]?.focus();
}

const turnPage = (step) => byId("view").querySelector(`[data-parameter="page"][data-turn="${step}"]`)?.click();
const openView = (key) => document.querySelector(`nav [aria-keyshortcuts="${key}"]`)?.click();
const toggleSelection = () => document.activeElement.closest("[data-stop]").querySelector("[data-do=select]")?.click();

const globalKeys = {
  1: () => openView(1),
  2: () => openView(2),
  3: () => openView(3),
  4: () => openView(4),
  "/": () => byId("search").focus(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  "[": () => turnPage(-1),
  "]": () => turnPage(1),
};
const listKeys = { ...globalKeys, ArrowDown: globalKeys.j, ArrowUp: globalKeys.k, x: toggleSelection };
const searchKeys = { ArrowDown: globalKeys.j, Enter: globalKeys.j };

function keysFor(focused) {
  if (focused === byId("search")) return searchKeys;
  if (focused.matches("input[type=text], select")) return {};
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
