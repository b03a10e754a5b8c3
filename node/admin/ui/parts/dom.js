// Builds elements and updates them in place. Strings only ever become text nodes or attribute values.

/** @typedef {Node | string | number | boolean | null | undefined | Children} Child Booleans and nothings are skipped. */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

const SVG_TAGS = new Set(["svg", "path", "line"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onpointermove", "onpointerleave"];

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child == null || child === "" || typeof child === "boolean" ? [] : [new Text(String(child))];
}

/**
 * @param {string} selector A tag and its classes, as in "p.hint".
 * @param {Attributes} [attributes] "data-key" tells `patch` which of its siblings an element is.
 * @param {...Child} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const namespace = `http://www.w3.org/${SVG_TAGS.has(tag) ? "2000/svg" : "1999/xhtml"}`;
  const element = /** @type {HTMLElement} */ (document.createElementNS(namespace, tag));
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** Makes `parent` hold `content`, keeping the nodes that stay, and so focus, selection, scrolling and typed text.
 * @param {Element} parent @param {Child} content */
export function patch(parent, content) {
  const focused = document.activeElement;
  patchChildren(parent, nodes(content));
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/** @param {Element} parent @param {Node[]} wanted */
function patchChildren(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const old of parent.childNodes) spare.set(identity(old), [...(spare.get(identity(old)) ?? []), old]);
  const kept = wanted.map((fresh) => update(spare.get(identity(fresh))?.shift(), fresh));
  for (const old of [...spare.values()].flat()) old.remove();
  kept.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {Node | undefined} old @param {Node} fresh */
function update(old, fresh) {
  if (old instanceof Element && fresh instanceof Element) {
    // Whether a <details> is open is up to the user.
    for (const name of old.getAttributeNames())
      if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value && name !== "open") old.setAttribute(name, value);
    }
    for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
    patchChildren(old, [...fresh.childNodes]);
  } else if (old && old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  return old ?? fresh;
}
