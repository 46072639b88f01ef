// Pages describe themselves with `h`, and `patch` makes the document match. It changes only what differs, so a
// refresh keeps the focus, the selection and the scroll position. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";

// `h("a.big", {href}, "text")`. Attributes are optional. Among them, `key` identifies a child that may move,
// `style` is an object, `on...` are listeners, and `opaque` leaves the element's children to other code.
// With a `version`, the only child is a function that gives the children, and is called when the version changes.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? { ...rest.shift() } : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return new Description(tag, attributes, rest);
}

class Description {
  constructor(tag, { key, version, ...attributes }, children) {
    Object.assign(this, { tag, key, version, attributes, children });
  }
}

export function patch(parent, ...children) {
  const wanted = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const kind = kindOf(node.described);
    spare.has(kind) ? spare.get(kind).push(node) : spare.set(kind, [node]);
  }
  const nodes = wanted.map((child) => update(spare.get(kindOf(child))?.pop() ?? create(child, parent), child));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  // Moving an element would take the focus from it, so the others are moved around it.
  const focused = nodes.find((node) => node.contains(document.activeElement));
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node === focused) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function kindOf(child) {
  return child instanceof Description ? `${child.tag} ${child.key ?? ""}` : "text";
}

function create(child, parent) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const namespace = child.tag === "svg" ? SVG : parent.namespaceURI;
  return document.createElementNS(namespace, child.tag);
}

function update(node, child) {
  if (!(child instanceof Description)) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  if (child.version && child.version === node.described?.version) return node;
  const before = node.described?.attributes ?? {};
  const after = child.attributes;
  for (const name in { ...before, ...after }) {
    const value = after[name];
    if (value === before[name] || name === "opaque") continue;
    if (name.startsWith("on") || name === "selected") node[name] = value ?? null;
    else if (name === "style") setStyle(node, before.style ?? {}, value ?? {});
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  node.described = child;
  if (child.version) patch(node, child.children[0]());
  else if (!after.opaque && (child.children.length || node.firstChild)) patch(node, child.children);
  return node;
}

function setStyle(node, before, after) {
  for (const name in { ...before, ...after }) {
    if (before[name] !== after[name]) node.style.setProperty(name, after[name] ?? "");
  }
}
