// Where the time goes.
import { bar, card, el, inPortions } from "../common/dom.js";
import { sectionBody, titled } from "../common/sections.js";
import { IDLE_CAUSES, duration } from "../common/words.js";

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
  const more = inPortions(rows, idle.steps, (step) => row(step, step.name, onstep && (() => onstep(step))));
  const causes = idle.causes.rows.length > 0 && sectionBody(idle.causes);
  return card(
    titled(idle.causes.title, suffix),
    idle.causes.hint,
    row(idle.whole, idle.whole.name),
    causes,
    idle.steps.length > 0 && [el("p.hint.subheading", "While the host was in each step"), rows, more],
  );
}
