// The dialog that confirms an action and shows its outcome.
//
// Each action has a dialog element of its own, so a late answer can never change or close the dialog of another action.
// Polling never redraws a dialog, so the request that is sent is the request that the user has read.

import { button, errorNotice } from "./components.js";
import { byId, draw, el } from "./dom.js";
import { restoreFocus } from "./focus.js";
import { ageIndicator } from "./status.js";

const toastDurationMs = 8000;

let current = null;

export const isSending = () => current?.isSending ?? false;

// dismissDialog closes the open dialog, if there is one.
export const dismissDialog = () => current?.close();

// dialogClosed resolves when the open dialog has closed, or at once if there is none.
export const dialogClosed = async () => current?.closed;

export class Dialog {
  isSending = false;

  #element = el("dialog", { id: "ask", "aria-labelledby": "ask-title" });
  #onClose;

  closed = new Promise((resolve) => {
    this.#onClose = resolve;
  });

  constructor() {
    dismissDialog();
    current = this;
    document.body.append(this.#element);

    this.#element.addEventListener("cancel", (event) => this.isSending && event.preventDefault());
    this.#element.addEventListener("close", () => {
      // Some browsers close a dialog at the second Esc, whatever the page says.
      if (this.isSending) this.#element.showModal();
      else this.close();
    });
    this.#element.showModal();
  }

  close() {
    this.isSending = false;
    this.#element.close();
    this.#element.remove();
    if (current === this) current = null;
    this.#onClose();
    restoreFocus();
  }

  // show replaces the dialog's content. The focus starts on the button that only closes the dialog.
  show(title, content, closeLabel = "Close", proceedButton = null) {
    const closeButton = button("close", {}, { autofocus: "" }, closeLabel);
    this.#setSending(false);
    this.#element.replaceChildren(el("h2", { id: "ask-title" }, title), el("div", { class: "content" }, content),
      el("div", { class: "buttons" }, ageIndicator(), closeButton, proceedButton));
    closeButton.focus();
  }

  showError(title, error) {
    this.show(title, errorNotice(error));
  }

  // confirm resolves to true if the user proceeds, and to false if the dialog is closed. Once the user has proceeded,
  // the dialog cannot be closed until show or close is called, because closing it would not stop the request.
  confirm(title, content, label, style) {
    const proceedButton = el("button", { id: "proceed", class: style }, label);
    this.show(title, content, "Cancel", proceedButton);

    return new Promise((resolve) => {
      this.closed.then(() => resolve(false));
      proceedButton.onclick = (event) => {
        // A double click on the button that opened the dialog must not also confirm it.
        if (event.detail > 1) return;
        this.#showSending();
        resolve(true);
      };
    });
  }

  #showSending() {
    const notice = el("p", { id: "sending", role: "status", tabindex: -1, autofocus: "" },
      "Sending… The request can no longer be stopped.");
    this.#setSending(true);
    for (const input of this.#element.querySelectorAll("input")) input.disabled = true;
    this.#element.querySelector(".buttons").replaceChildren(ageIndicator(), notice);
    notice.focus();
  }

  #setSending(isSending) {
    this.isSending = isSending;
    this.#element.setAttribute("closedby", isSending ? "none" : "closerequest");
  }
}

let toastTimer;

export function showToast(text) {
  // A popover is in front of the dialogs that were opened before it, such as the member's panel.
  byId("done").hidePopover();
  byId("done").showPopover();
  draw(byId("done"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => draw(byId("done")), toastDurationMs);
}
