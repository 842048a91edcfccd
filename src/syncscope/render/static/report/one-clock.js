// The ranks of a job side by side through one step, so that a bubble or a late rank can be seen.
import { button, card, el, inPortions, legend, svg } from "../common/dom.js";
import { duration } from "../common/words.js";

const HEIGHT = 20;
const LINE = 3; // Communication that runs beside computation

function lane(clock, rank) {
  const width = rank.activity.length;
  const block = (run, y, height, [colour, label]) => {
    const time = duration((clock.duration_ms * run[0].length) / width);
    const place = { x: run.index, y, width: run[0].length, height, style: { fill: `var(--${colour})` } };
    return svg("rect", place, svg("title", {}, `${label}: about ${time}`));
  };
  const known = [...rank.activity.toLowerCase().matchAll(/(.)\1*/g)].filter((run) => clock.kinds[run[1]]);
  const beside = [...rank.activity.matchAll(/[A-Z]+/g)];
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": rank.name },
    known.map((run) => block(run, 0, HEIGHT - LINE - 1, clock.kinds[run[1]])),
    beside.map((run) => block(run, HEIGHT - LINE, LINE, ["collective", "Overlapped communication"])),
  );
}

/** `onrank` gets the index of a trace to open. */
export function oneClockCard(clock, onrank) {
  if (!clock) return null;
  const row = (rank) => {
    const opener = button(rank.name, () => onrank(rank.trace), { class: "link" });
    return el(".lane", el("span", opener, rank.role && el("small", rank.role)), lane(clock, rank));
  };
  const ticks = clock.ticks.map((text) => el("small", text));
  const lanes = el(".one-clock", el(".lane", el("span"), el(".ticks", ticks)));
  const more = inPortions(lanes, clock.ranks, row, clock.drawn_at_first);
  return card(clock.title, clock.hint, lanes, more, legend(Object.values(clock.kinds)));
}
