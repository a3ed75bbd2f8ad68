// Keeps the keyboard's focus from getting lost when the element that has it disappears, as a card does when its key is
// approved. The focus moves to an item and never to a button that acts, so a second key press cannot act on the wrong
// machine.

import { byId } from "./dom.js";

// stops returns the items of the view between which j and k move.
export const stops = () => [...byId("view").querySelectorAll("[data-stop]")];

let lastInView = null;
let lastStopIndex = 0;
let hasBeenUsed = false;

document.addEventListener("focusin", ({ target }) => {
  hasBeenUsed = true;
  if (!byId("view").contains(target)) return;

  lastInView = target;
  lastStopIndex = Math.max(stops().findIndex((stop) => stop.contains(target)), 0);
});

// A click on plain text takes the focus away on purpose.
document.addEventListener("pointerup", () => {
  hasBeenUsed = document.activeElement !== document.body;
});

// restoreFocus does nothing unless the focus has been lost.
export function restoreFocus() {
  const focused = document.activeElement;
  const isLost = focused === document.body || focused.closest("dialog:not([open])");
  if (!isLost || !hasBeenUsed) return;

  const topDialog = [...document.querySelectorAll("dialog[open]")].at(-1);
  const items = stops();
  const target = topDialog
    ? topDialog.querySelector("[autofocus]")
    : [lastInView, items[lastStopIndex], items.at(-1), byId("view")].find((element) => element?.isConnected);
  target?.focus({ preventScroll: true });
}
