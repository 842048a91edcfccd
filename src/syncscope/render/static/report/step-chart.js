// Every step of the run as a bar. The pointer or the keys choose one, and a line under the chart tells of it.
import { button, card, el, fill, legend, prose, svg } from "../common/dom.js";
import { factList } from "./summary.js";

const KEYS =
  "Point at a step, and click to keep it. Keys: ← → move, N P go to the next and previous slow step, Enter follows the link.";
const KINDS = {
  usual: ["queue", "Usual"],
  slow: ["idle-sync", "Slow"],
  traced: ["neutral", "In the timeline, with the profiler on"],
};
const MOST_WITH_GAPS = 150;

function kindOf(bar) {
  return bar.window ? "traced" : bar.is_slow ? "slow" : "usual";
}

function drawing({ bars, span: [first, end], time_ticks, step_ticks }, cursor) {
  const top = time_ticks.at(-1)[0];
  const across = (step) => `${(100 * (step - first)) / (end - first)}%`;
  const gap = bars.length > MOST_WITH_GAPS ? 0 : 0.08;
  const shape = (bar) => {
    const height = Math.min(1, bar.ms / top);
    const x = bar.first - first + gap * bar.steps;
    return svg("rect", { class: kindOf(bar), x, width: (1 - 2 * gap) * bar.steps, y: 1 - height, height });
  };
  const cut = bars.filter((bar) => bar.ms > top);
  const longest = cut.reduce((most, bar) => (bar.ms > most.ms ? bar : most), cut[0]);
  const label = longest && `▲ ${longest.name}: ${longest.time.split(" at most")[0]}`;
  const others = cut.length > 1 && `, and ${cut.length - 1} more off the chart`;
  return [
    time_ticks.map(([ms, text]) => el(".level", { style: { bottom: `${(100 * ms) / top}%` } }, el("small", text))),
    svg(
      "svg",
      { viewBox: `0 0 ${end - first} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
      bars.map(shape),
    ),
    step_ticks.map(([step, text]) => el("small.step-tick", { style: { left: across(step + 0.5) } }, text)),
    longest && el("small.cut", { style: { left: across(cut[0].first) } }, label, others),
    cursor,
  ];
}

/** `entryOf` has the findings by id. `onwindow` shows a span of the timeline. */
export function stepChart(run, { entryOf, onfinding, onwindow }) {
  const {
    bars,
    span: [first, end],
  } = run;
  const [cursor, details] = [el(".cursor"), el("p.step-details", { role: "status" })];
  let chosen = bars.indexOf(bars.reduce((most, bar) => (bar.ms > most.ms ? bar : most)));
  let shown = null;

  const show = (index) => {
    if (index === shown) return;
    const bar = bars[(shown = index)];
    const entry = entryOf.get(bar.finding);
    const link = (label, onclick) => button(label, onclick, { class: "link" });
    cursor.style.left = `${(100 * (bar.first - first)) / (end - first)}%`;
    cursor.style.width = `${(100 * bar.steps) / (end - first)}%`;
    plot.setAttribute("aria-valuenow", bar.first);
    plot.setAttribute("aria-valuetext", `${bar.name}, ${bar.time}. ${bar.cause}`);
    fill(
      details,
      el("b", `${bar.name}: ${bar.time}`),
      el("span", prose(bar.cause)),
      entry && link(entry.number ? `See finding ${entry.number}` : "See the finding", () => onfinding(bar.finding)),
      bar.window && link("Show this step on the timeline", () => onwindow(bar.window)),
    );
  };
  const choose = (index) => index >= 0 && index < bars.length && show((chosen = index));
  const nearest = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    const step = first + ((clientX - left) / width) * (end - first);
    const distances = bars.map((bar) => Math.max(bar.first - step, step - bar.first - bar.steps, 0));
    return distances.indexOf(Math.min(...distances));
  };
  const actions = {
    arrowleft: () => choose(shown - 1),
    arrowright: () => choose(shown + 1),
    home: () => choose(0),
    end: () => choose(bars.length - 1),
    n: () => choose(bars.findIndex((bar, index) => index > shown && bar.is_slow)),
    p: () => choose(bars.findLastIndex((bar, index) => index < shown && bar.is_slow)),
    enter: () => details.querySelector("button")?.click(),
  };
  const onkeydown = (event) => {
    const action = actions[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
  const plot = el(
    ".step-chart",
    {
      tabindex: 0,
      role: "slider",
      "aria-label": "Step times",
      "aria-valuemin": first,
      "aria-valuemax": end - 1,
      onkeydown,
      onpointermove: (event) => show(nearest(event)),
      onpointerleave: () => show(chosen),
      onclick: (event) => choose(nearest(event)),
    },
    drawing(run, cursor),
  );
  show(chosen);
  const kinds = [...new Set(bars.map(kindOf))].map((kind) => KINDS[kind]);
  return card(run.title, run.hint, factList(run.facts), plot, details, legend(kinds), el("p.hint", KEYS));
}
