// All of the page is built here, from elements and text nodes. No string is ever read as markup.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that focus, scrolling and a selection of text outlive a refresh.
export function show(parent, ...children) {
  patchChildren(parent, fill(document.createElement("div"), null, children));
}

function patchChildren(old, fresh) {
  const [had, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  const keyed = new Map(had.filter(keyOf).map((node) => [keyOf(node), node]));
  const unkeyed = had.filter((node) => !keyOf(node));
  const kept = wanted.map((node) => patch(keyOf(node) ? keyed.get(keyOf(node)) : unkeyed.shift(), node));
  const stays = new Set(kept);
  for (const node of had) if (!stays.has(node)) node.remove();
  kept.forEach((node, index) => {
    if (old.childNodes[index] !== node) old.insertBefore(node, old.childNodes[index] ?? null);
  });
}

const keyOf = (node) => node.dataset?.key;

function patch(old, fresh) {
  if (old?.nodeName !== fresh.nodeName) return fresh;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
  return old;
}
