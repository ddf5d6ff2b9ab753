// Names and payloads come from devices, so they reach the page only as text nodes.

export const byId = (id) => document.getElementById(id);

export function html(tag, style, ...children) {
  const element = document.createElement(tag);
  if (style) element.className = style;
  element.append(...children.filter(Boolean));
  return element;
}

// An element with a key stays the same element from one `show` to the next, wherever it moves.
export function keyed(key, element) {
  element.dataset.key = JSON.stringify(key);
  return element;
}

function update(old, wanted) {
  if (old.nodeName !== wanted.nodeName) return old.replaceWith(wanted);
  if (old.nodeType === Node.TEXT_NODE) return old.data === wanted.data || (old.data = wanted.data);
  if (old.className !== wanted.className) old.className = wanted.className;
  arrange(old, [...wanted.childNodes]);
}

function arrange(parent, wanted) {
  const keyOf = (node, index) => node.dataset?.key ?? index;
  const old = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const keys = new Set(wanted.map(keyOf));
  for (const [key, node] of old) if (!keys.has(key)) node.remove();
  wanted.forEach((node, index) => {
    const kept = old.get(keyOf(node, index));
    const there = parent.childNodes[index] ?? null;
    if (there !== (kept ?? node)) parent.insertBefore(kept ?? node, there);
    if (kept) update(kept, node);
  });
}

// Changes only what differs, so that focus, clicks and a selection outlast a refresh.
export function show(id, ...children) {
  const [parent, selection, focused] = [byId(id), getSelection(), document.activeElement];
  if (!selection.isCollapsed && parent.contains(selection.anchorNode)) return;
  arrange(parent, [...html("div", "", ...children).childNodes]);
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}
