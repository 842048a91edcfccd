// The tables under the timeline, whose rows come spelled out.
import { bar, card, el, table } from "./dom.js";
import { briefName } from "./words.js";

export function titled(title, suffix) {
  return suffix ? `${title}: ${suffix}` : title;
}

export function tableCard({ title, hint, columns, names, rows, wide }, suffix) {
  const column = (heading, at) => {
    if (at === 0) return [heading, ([name]) => el("span.clipped", { title: name }, briefName(name)), "wide"];
    if (rows[0][at]?.colour) return [heading, (row) => bar([row[at]]), "spark minor"];
    return [heading, (row) => row[at], at < names ? null : "number"];
  };
  const node = card(titled(title, suffix), hint, table(columns.map(column), rows));
  node.querySelector("thead").hidden = !columns.some(Boolean);
  node.classList.toggle("full-width", wide);
  return node;
}
