// Builds and updates the page. Every string becomes a text node, never markup.

// Control and direction characters could make one name look like another.
const unprintable = /[\p{C}\p{Zl}\p{Zp}]/gu;
const printable = (s) => s.replace(unprintable, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// nodes leaves out what is absent, so that `condition && node` can be a child.
function nodes(children) {
  return children.flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(printable(String(child)))));
}

export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

export const byId = (id) => document.getElementById(id);

// draw gives parent these children, and touches only what differs, so that
// focus and selection outlive a refresh. An element with a data-key is never
// reused for another key: a focused button cannot come to mean another machine.
export function draw(parent, ...children) {
  const focused = document.activeElement;
  update(parent, nodes(children));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

const keyOf = (node) => node.dataset?.key;

function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  wanted.forEach((node, i) => {
    const here = parent.childNodes[i] ?? null;
    const fits = here?.nodeName === node.nodeName && !keyOf(here);
    const old = keyOf(node) ? keyed.get(keyOf(node)) : fits && here;
    if (old !== here || !old) parent.insertBefore(old || node, here);
    if (old) copy(old, node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function copy(old, node) {
  if (old.isEqualNode(node)) return;
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  update(old, [...node.childNodes]);
}
