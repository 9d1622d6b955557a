export const $ = selector => document.querySelector(selector);

/** Strings become text nodes, so nothing that a user or a model wrote is parsed as HTML. */
export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), {className});
  node.append(...children);
  return node;
}

/** A titled group of nodes, or nothing if there are none. */
export const group = (title, nodes) =>
  nodes.length ? [element("div", "", element("h3", "", title), ...nodes)] : [];
