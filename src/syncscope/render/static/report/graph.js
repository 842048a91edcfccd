// The dependency graph around a finding: a band for each thread or stream, with time running to the right.
import { card, el, fill, legend, svg } from "../common/dom.js";
import { briefName, duration } from "../common/words.js";

const BOX = { width: 156, height: 46 };
const [COLUMN, BAND, GUTTER] = [180, 88, 96];

function corner(node) {
  return { x: GUTTER + node.column * COLUMN, y: node.lane * BAND + 18 };
}

/** `onname` gets all of a name that its box has no room for. */
function box(node, onname) {
  const about = [duration(node.ms), node.operator].filter(Boolean).join(" · ");
  const tell = () => onname(node.name, about);
  const content = el(
    node.subject ? "button.node.picked" : "button.node",
    {
      onclick: tell,
      onfocus: tell,
      title: node.name,
      style: { "border-color": `var(--${node.subject ? "wait" : node.style})` },
    },
    el("b.clipped", briefName(node.name)),
    el("small.clipped", about),
  );
  return svg("foreignObject", { ...corner(node), ...BOX }, content);
}

function route(from, to, nodes) {
  const [start, end] = [corner(from), corner(to)];
  if (from.lane === to.lane) {
    const [x, y] = [start.x + BOX.width, start.y + BOX.height / 2];
    const between = ({ lane, column }) => lane === from.lane && column > from.column && column < to.column;
    if (!nodes.some(between)) return `M${x} ${y} H${end.x - 2}`;
    const below = start.y + BOX.height;
    return `M${x - 20} ${below} C${x - 20} ${below + 22} ${end.x + 20} ${below + 22} ${end.x + 20} ${below + 2}`;
  }
  const inTheWay = ({ lane, column }) => column === from.column && (lane - from.lane) * (lane - to.lane) < 0;
  if (from.column === to.column && nodes.some(inTheWay)) {
    return `M${start.x} ${start.y + BOX.height - 8} h-13 V${end.y + 8} h11`;
  }
  const down = to.lane > from.lane;
  const lean = 24 * Math.sign(to.column - from.column);
  const [x1, y1] = [start.x + BOX.width / 2 + lean, start.y + (down ? BOX.height : 0)];
  const [x2, y2] = [end.x + BOX.width / 2 - lean, end.y + (down ? -2 : BOX.height + 2)];
  return `M${x1} ${y1} C${x1} ${(y1 + y2) / 2} ${x2} ${(y1 + y2) / 2} ${x2} ${y2}`;
}

export function graphCard({ lanes, nodes, edges }) {
  const columns = Math.max(...nodes.map((node) => node.column));
  const [width, height] = [GUTTER + columns * COLUMN + BOX.width + 16, lanes.length * BAND - 6];
  const kinds = new Map(edges.map((edge) => [edge.style, edge.label]));
  const head = (style) =>
    svg(
      "marker",
      { id: `head-${style}`, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" },
      svg("path", { d: "M0 0L8 4L0 8z", style: { fill: `var(--${style})` } }),
    );
  const band = (label, index) => [
    svg("rect", { class: "lane", y: index * BAND, width, height: BAND - 6, rx: 8 }),
    svg(
      "foreignObject",
      { y: index * BAND, width: GUTTER, height: BAND - 6 },
      el(
        "small.lane-name",
        { title: label },
        label.split(", ").map((part) => el("span.clipped", part)),
      ),
    ),
  ];
  const arrow = ({ source, target, style, label, exact }) =>
    svg(
      "path",
      {
        class: exact ? "edge" : "edge inferred",
        d: route(nodes[source], nodes[target], nodes),
        "marker-end": `url(#head-${style})`,
        style: { stroke: `var(--${style})` },
      },
      svg("title", {}, `${label}: ${briefName(nodes[source].name)} → ${briefName(nodes[target].name)}`),
    );
  const details = el("p.graph-details.hint", { role: "status" }, "Click or tap a box to see its whole name.");
  const tell = (name, about) => fill(details, el("b", name), ` ${about}`);
  const size = { "min-width": `${0.72 * width}px`, "max-width": `${1.15 * width}px` };
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, style: size }, [
    [...kinds.keys()].map(head),
    lanes.map(band),
    edges.map(arrow),
    nodes.map((node) => box(node, (name, about) => tell(name, `${about} · ${lanes[node.lane]}`))),
  ]);
  const inferred = edges.some((edge) => !edge.exact) && " A dashed one is inferred from timing.";
  const frame = el(".graph", { tabindex: 0, role: "group", "aria-label": "Dependency graph" }, picture);
  const more = el("p.hint", { hidden: true }, "Scroll sideways for the rest →");
  new ResizeObserver(() => (more.hidden = frame.scrollWidth <= frame.clientWidth)).observe(frame);
  return card(
    "What waits for what",
    ["Around the chosen finding. An arrow points at what has to wait.", inferred],
    frame,
    more,
    details,
    legend([...kinds]),
  );
}
