// Building blocks. Text only ever enters the page as text nodes, so a trace's names cannot become markup.

function build(node, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") for (const [key, setting] of Object.entries(value)) node.style.setProperty(key, setting);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

/** Replaces a node's children. Lists are flattened, and whatever is falsy is left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** `el("p.note", { title }, "text")`; the properties may be left out. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  return build(node, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

export function svg(tag, properties, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

export function button(label, onclick, properties = {}) {
  return el("button", { type: "button", onclick, ...properties }, label);
}

export function card(title, hint, ...children) {
  const heading = el("header", el("h2", title), hint && el("p.hint", hint));
  return el("section.card", { "aria-label": title }, heading, children);
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `{ text, tone }`, as Python sends it. */
export function chip(content) {
  return content && el(content.tone ? `span.chip.${content.tone}` : "span.chip", content.text);
}

/** Makes a node's children match `items`, and touches only those that differ: scrolling, focus and menus survive. */
export function reconcile(parent, items, make) {
  const keys = items.map((item) => JSON.stringify(item));
  const wanted = new Set(keys);
  for (const child of [...parent.children]) if (!wanted.has(child.itemKey)) child.remove();
  const kept = new Map([...parent.children].map((child) => [child.itemKey, child]));
  let next = parent.firstChild;
  keys.forEach((itemKey, index) => {
    const child = kept.get(itemKey) ?? Object.assign(make(items[index], index), { itemKey });
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  });
}

/** Appends the first items now, and returns a button for more, whose `reach(index)` appends up to that one. */
export function inPortions(parent, items, make, portion = 50) {
  let shown = 0;
  const more = button("", () => more.reach(shown + 4 * portion - 1), { class: "link more" });
  more.reach = (index) => {
    for (; shown <= index && shown < items.length; shown++) parent.append(make(items[shown], shown));
    more.hidden = shown === items.length;
    fill(more, `Show more (${(items.length - shown).toLocaleString("en-US")} left)`);
  };
  more.reach(portion - 1);
  return more;
}

/** Options are [value, label] pairs. The field's `offer(options, chosen)` changes them in place. */
export function select(label, options, chosen, onchange, bare = false) {
  const box = el("select", { "aria-label": label, onchange: () => onchange(box.value) });
  const field = el("label.field", !bare && el("span", label), box);
  field.offer = (offered, value) => {
    reconcile(box, offered, ([key, text]) => el("option", { value: key }, text));
    if (box.value !== value) box.value = value;
  };
  field.offer(options, chosen);
  return field;
}

// A table that is wider than its place becomes a list of labelled figures, so that nothing is cut off.
const rulers = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    if (target.isConnected) requestAnimationFrame(() => fitTable(target.parentNode));
    else rulers.unobserve(target);
  }
});

export function fitTable(frame) {
  frame.classList.remove("stacked");
  frame.classList.toggle("stacked", frame.scrollWidth > frame.clientWidth);
}

/** Columns are [heading, cell of a row, class]; the class "number" aligns right. */
export function table(columns, rows) {
  const head = columns.map(([heading, , kind]) => el("th", { scope: "col", class: kind }, heading));
  const body = rows.map((row) => tableRow(columns, row));
  const ruler = el("div");
  rulers.observe(ruler);
  return el(".fitted", ruler, el("table", el("thead", el("tr", head)), el("tbody", body)));
}

export function tableRow(columns, row) {
  const cells = columns.map(([heading, cell, kind], at) =>
    el("td", { class: kind, "data-label": (at > 0 && kind !== "name" && heading) || null }, cell(row)),
  );
  return el("tr", cells);
}

/** A bar of coloured parts, each { share, colour, title }. A colour is the name of a CSS variable. */
export function bar(parts) {
  const piece = ({ share, colour, title }) =>
    el("span", { title, style: { width: `${100 * share}%`, background: `var(--${colour})` } });
  return el("span.bar", parts.filter((part) => part.share > 0).map(piece));
}

export function legend(entries) {
  const item = ([colour, label]) => el("li", el("i", { style: { background: `var(--${colour})` } }), label);
  return el("ul.legend", entries.map(item));
}

/** A sentence whose `backticked` parts are shown as code. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", part) : part));
}

/** `sentences` is what went wrong, or a list of that and the next step. */
export function problem(sentences, ...actions) {
  const lines = [sentences].flat().filter(Boolean);
  return el(
    ".problem",
    { role: "alert" },
    el(
      "div",
      lines.map((line) => el("p", prose(line))),
    ),
    actions,
  );
}
