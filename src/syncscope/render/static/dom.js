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

/** Options are [value, label] pairs. */
export function select(label, options, chosen, onchange) {
  const items = options.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  const box = el("select", { "aria-label": label, onchange: () => onchange(options[box.selectedIndex][0]) }, items);
  return el("label.field", el("span", label), box);
}

/** Columns are [heading, cell of a row, class]; the class "number" aligns right. */
export function table(columns, rows) {
  const head = columns.map(([heading, , kind]) => el("th", { scope: "col", class: kind }, heading));
  const body = rows.map((row) =>
    el(
      "tr",
      columns.map(([, cell, kind]) => el("td", { class: kind }, cell(row))),
    ),
  );
  return el(".scrolls", el("table", el("thead", el("tr", head)), el("tbody", body)));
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

export function problem(message, ...actions) {
  return el(".problem", { role: "alert" }, el("p", message), actions);
}
