// Where the time goes.
import { bar, card, el, inPortions, legend } from "./dom.js";
import { titled } from "./tables.js";
import { IDLE_CAUSES, duration } from "./words.js";

const PARTS = { kernel: "GPU busy", ...IDLE_CAUSES };

export function longestStep(idle) {
  return idle ? idle.steps.reduce((most, step) => Math.max(most, step.ms), idle.whole.ms) : 0;
}

function partsOf(row) {
  return Object.entries(PARTS)
    .filter(([colour]) => row.parts[colour] > 0)
    .map(([colour, label]) => ({ colour, ms: row.parts[colour], title: `${label} ${duration(row.parts[colour])}` }));
}

/** `onstep` gets the step that is clicked. A bar of full width stands for `longest` milliseconds. */
export function idleCard(idle, { onstep, suffix, longest = longestStep(idle) }) {
  if (!idle) return null;
  const row = (step, name, onclick) => {
    const parts = partsOf(step).map((part) => ({ ...part, share: part.ms / longest }));
    const label = `${name}. ${parts.map((part) => part.title).join(", ")}`;
    return el(onclick ? "button.step-row" : ".step-row", { "aria-label": label, role: !onclick && "img", onclick }, [
      el("span", name),
      bar(parts),
      el("b", duration(step.ms)),
      el("span", `${step.busy} busy`),
    ]);
  };
  const rows = el(".step-rows");
  const more = inPortions(rows, idle.steps, (step, at) => row(step, `Step ${at}`, onstep && (() => onstep(step))));
  const visible = partsOf(idle.whole).filter((part) => part.ms > idle.whole.ms / 200);
  return card(
    titled("Idle time by cause", suffix),
    "As recorded, with the profiler attached.",
    row(idle.whole, idle.whole.name),
    legend(visible.map(({ colour, title }) => [colour, title])),
    idle.steps.length > 0 && [el("p.hint.subheading", "While the host was in each step"), rows, more],
  );
}
