// Memory over a step, as a filled outline.
import { card, el, svg } from "../common/dom.js";

const [WIDTH, HEIGHT] = [1000, 100];

/** Each of the [x, y] points holds until the next. */
export function memoryCard({ title, hint, points, top, top_label, ends }) {
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const x = (value) => (WIDTH * (value - first)) / (last - first || 1);
  const y = (value) => HEIGHT * (1 - value / (top || 1));
  const outline = points.map(([at, value]) => `H${x(at).toFixed(1)}V${y(value).toFixed(1)}`).join("");
  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: ${top_label}`,
    },
    svg("path", { d: `M0 ${HEIGHT}${outline}H${WIDTH}V${HEIGHT}z` }),
  );
  const axis = ends.map((label) => el("small", label));
  const node = card(title, hint, el(".chart", el("small", top_label), picture, el(".row", axis)));
  node.classList.add("full-width");
  return node;
}
