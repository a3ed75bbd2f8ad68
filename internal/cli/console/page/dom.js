// Builds and updates the page. Every string becomes a text node, and is never parsed as HTML.

// Control characters and text direction characters could make one name look like another, so they are escaped.
const unprintable = /[\p{C}\p{Zl}\p{Zp}]/gu;
const printable = (s) => s.replace(unprintable, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// toNodes flattens a list of children. It drops false, null, undefined and "", so `condition && node` can be a child.
function toNodes(children) {
  return children.flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(printable(String(child)))));
}

// el creates an element. An attribute whose value is false or undefined is left out. A field or a menu gets its value
// from data-value. What the user types there is overwritten only when that attribute changes.
export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...toNodes(children));
  if (element.dataset.value !== undefined) element.value = element.dataset.value;
  return element;
}

export const byId = (id) => document.getElementById(id);

// draw makes these the children of parent. It changes only what differs, so that the focus and selected text survive a
// refresh. An element with a data-key is never reused for another key. So a button that has the focus cannot suddenly
// belong to another machine.
export function draw(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, toNodes(children));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

const keyOf = (node) => node.dataset?.key;

function updateChildren(parent, wanted) {
  const wantedKeys = new Set(wanted.map(keyOf));
  const existingByKey = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (wantedKeys.has(keyOf(child))) existingByKey.set(keyOf(child), child);
    else child.remove();
  }

  // A node with a key reuses the existing node with that key. A node without a key reuses the node at its position, if
  // that node is of the same kind and has no key either.
  wanted.forEach((node, i) => {
    const atPosition = parent.childNodes[i] ?? null;
    const sameKind = atPosition?.nodeName === node.nodeName && !keyOf(atPosition);
    const reusable = keyOf(node) ? existingByKey.get(keyOf(node)) : sameKind && atPosition;
    if (!reusable) {
      parent.insertBefore(node, atPosition);
      return;
    }

    if (reusable !== atPosition) parent.insertBefore(reusable, atPosition);
    updateNode(reusable, node);
  });

  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// updateNode makes an existing node equal to the wanted node.
function updateNode(existing, wanted) {
  // The status keeps its own text up to date.
  if (existing.isEqualNode(wanted) || wanted.dataset?.age !== undefined) return;
  if (existing instanceof Text) {
    existing.data = wanted.data;
    return;
  }

  const hasNewValue = existing.dataset.value !== wanted.dataset.value;
  for (const name of existing.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) existing.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) existing.setAttribute(name, value);
  updateChildren(existing, [...wanted.childNodes]);

  // Once the user has changed a control, the browser no longer takes its state from its attributes.
  if (hasNewValue) existing.value = existing.dataset.value ?? "";
  if (existing.type === "checkbox") existing.checked = existing.hasAttribute("checked");
}
