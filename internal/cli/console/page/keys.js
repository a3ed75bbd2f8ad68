// Shortcuts. Everything can also be reached with Tab.

import { byId } from "./dom.js";

function move(by) {
  const stops = [...byId("view").querySelectorAll("[data-stop]")];
  const here = stops.findIndex((stop) => stop.contains(document.activeElement));
  stops[here < 0 ? 0 : here + by]?.focus();
}

const turn = (by) => byId("view").querySelector(`[data-turn="${by}"]`)?.click();
const go = (i) => document.querySelectorAll("nav a")[i].click();

const anywhere = {
  1: () => go(0), 2: () => go(1), 3: () => go(2),
  "/": () => byId("search").focus(),
  j: () => move(1), k: () => move(-1),
  "[": () => turn(-1), "]": () => turn(1),
};
const inList = { ...anywhere, ArrowDown: anywhere.j, ArrowUp: anywhere.k };
const inSearch = { ArrowDown: anywhere.j, Enter: anywhere.j };

export function shortcut(event) {
  // Some layouts type brackets with AltGr, which counts as Ctrl and Alt.
  const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (modified || event.isComposing || document.querySelector("dialog[open]")) return;
  let keys = event.target.closest("[data-stop]") ? inList : anywhere;
  if (event.target === byId("search")) keys = inSearch;
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
}
