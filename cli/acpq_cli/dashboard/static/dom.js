// @ts-nocheck
// Views are plain descriptions, and `render` brings the document in line with them, which keeps
// focus, selection and scrolling. A string only ever becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** `h("a.row.failed", {href}, "text", child)`. The properties are optional. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const first = rest[0];
  const props = first?.constructor === Object && !first.isView ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { isView: true, tag, props, children: viewsIn(rest) };
}

function viewsIn(children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  return present.map((child) => (child.isView ? child : String(child)));
}

export function render(parent, children) {
  const unused = new Map([...parent.childNodes].map((node) => [drawn.get(node).key, node]));
  const counts = new Map();
  const nodes = viewsIn(children).map((view) => {
    const name = view.isView ? `${view.tag}:${view.props.key ?? ""}` : "#text";
    counts.set(name, (counts.get(name) ?? 0) + 1);
    const key = `${name}:${counts.get(name)}`;
    const node = unused.get(key) ?? create(view, parent);
    unused.delete(key);
    update(node, view, key);
    return node;
  });
  for (const node of unused.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(view, parent) {
  if (!view.isView) return document.createTextNode(view);
  const isSvg = view.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

function update(node, view, key) {
  const old = drawn.get(node)?.view;
  drawn.set(node, { key, view });
  if (old === view) return;
  if (!view.isView) {
    node.data = view;
    return;
  }
  for (const name of Object.keys({ ...old?.props, ...view.props })) {
    const value = view.props[name];
    if (name === "key" || value === old?.props[name]) continue;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value === undefined || value === null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  render(node, view.children);
}
