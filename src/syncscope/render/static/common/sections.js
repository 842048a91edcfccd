// Draws a section, whose words and figures come finished from Python.
import { bar, button, card, el, fill, inPortions, prose, table, tableRow } from "./dom.js";
import { briefName } from "./words.js";

const [LONGEST_NAME, LONGEST_LABEL] = [90, 24];
const MOST_COLUMNS_IN_HALF = 5;

export function titled(title, suffix) {
  return suffix ? `${title}: ${suffix}` : title;
}

/** A name that may be long, with a button for all of it. */
export function longName(name) {
  const [brief, node] = [briefName(name), el("span.long-name")];
  if (brief.length <= LONGEST_NAME) return fill(node, brief);
  const whole = button("Show all", () => fill(node, name), { class: "link" });
  return fill(node, `${brief.slice(0, LONGEST_NAME)}… `, whole);
}

function sectionTable({ columns, rows, text_columns, long_names }) {
  const isLong = (at) => rows.some((row) => row[at].length > LONGEST_LABEL);
  const kindOf = (at) => (text_columns.includes(at) ? isLong(at) && "words" : "number");
  const column = (heading, at) => {
    if (rows[0][at].colour) return [heading, (row) => bar([row[at]]), "spark"];
    if (at === 0)
      return [heading, ([name]) => (long_names ? longName(name) : name), long_names || isLong(0) ? "name" : "label"];
    return [heading, (row) => row[at] && prose(row[at]), kindOf(at)];
  };
  const drawn = columns.map(column).filter((_, at) => rows.some((row) => row[at]));
  const grid = table(drawn, []);
  grid.querySelector("thead").hidden = !columns.some(Boolean);
  return [grid, inPortions(grid.querySelector("tbody"), rows, (row) => tableRow(drawn, row), 20)];
}

export function sectionBody(section) {
  const facts = section.facts.map(([label, text]) => [el("dt", label), el("dd", prose(text))]);
  const paragraphs = section.text.map((text) => el("p", prose(text)));
  return [
    paragraphs.length > 0 && el(".section-text", paragraphs),
    facts.length > 0 && el("dl.section-facts", facts),
    section.rows.length > 0 && sectionTable(section),
  ];
}

export function sectionCard(section, suffix) {
  const node = card(titled(section.title, suffix), section.hint, sectionBody(section));
  node.classList.toggle("full-width", section.columns.length >= MOST_COLUMNS_IN_HALF || section.text.length > 0);
  return node;
}
