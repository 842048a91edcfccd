// Two runs side by side.
import { idleCard, longestStep, topCards } from "./breakdown.js";
import { card, el, fill, problem, prose } from "./dom.js";
import { findingName } from "./findings.js";
import { shiftTimeline } from "./slices.js";
import { boundBadge, factList, headline, notes, stepBars, traceFacts } from "./summary.js";
import { Timeline } from "./timeline.js";
import { amount, pays, speedup } from "./words.js";

const NAMES = ["Before", "After"];
const STATUSES = {
  fixed: ["Fixed", "good"],
  new: ["New", "bad"],
  changed: ["Changed"],
  unknown: ["Cannot tell"],
  unchanged: ["Same"],
};

function sentence({ achieved_speedup: achieved, within_noise, predicted_speedup: predicted }) {
  if (achieved == null) return "The step times of these two runs cannot be compared.";
  const change = achieved >= 1 ? `${speedup(achieved)} as fast` : `${speedup(1 / achieved)} as slow`;
  const result = within_noise
    ? "The difference between these runs is within their noise."
    : `The step is now ${change}.`;
  return predicted == null ? result : `${result} The prediction for what was fixed was ${speedup(predicted)}.`;
}

function outcome({ diff, changes }) {
  const achieved = diff.achieved_speedup;
  const tone = diff.within_noise ? null : pays(achieved) ? "good" : pays(1 / achieved) ? "bad" : null;
  const count = (status) => amount(changes.filter((change) => change.status === status).length);
  const facts = [
    ["Findings fixed", count("fixed")],
    ["New", count("new")],
    ["Changed", count("changed")],
  ];
  const bars = stepBars([
    ["Step before", diff.before.step_ms, "neutral"],
    ["Step after", diff.after.step_ms, tone ?? "neutral"],
  ]);
  return el(
    "section.card.summary",
    el(".verdict", el("span.chip", "Comparison"), el("h1.sentence", sentence(diff)), factList(facts)),
    achieved != null &&
      el(
        ".gain",
        headline(speedup(achieved), "as fast", tone),
        bars,
        el("p.hint", "Estimated for runs with no profiler."),
      ),
    notes(
      diff.notes.map((message) => ({ message })),
      true,
    ),
  );
}

function sideCard(name, side, verdict, href) {
  const title = el(href ? "a" : "span", { href }, side.name);
  return card(
    name,
    title,
    el(".side", boundBadge(verdict.bound), el("p", prose(verdict.summary)), factList(traceFacts(side.trace))),
  );
}

function changesCard(changes) {
  const item = ({ status, finding, before_per_step, after_per_step }) => {
    const [label, tone] = STATUSES[status];
    const rate = `${amount(before_per_step)} → ${amount(after_per_step)} a step`;
    return el(
      "li",
      el(tone ? `span.chip.${tone}` : "span.chip", label),
      findingName(finding),
      finding.category === "host-sync" && el("span.outcome", rate),
    );
  };
  return changes.length > 0 && card("Findings", null, el("ul.changes", changes.map(item)));
}

async function showTimelines(node, sides, sources) {
  const [before, after] = await Promise.all(sources.map((source, index) => source.view(sides[index].index)));
  const moved = shiftTimeline(after.timeline, before.window.start - after.window.start);
  const timeline = new Timeline(
    before.timeline,
    sides.flatMap((side) => side.trace.findings),
    { names: NAMES },
  );
  timeline.include(moved);
  timeline.showBelow(moved);
  const longest = Math.max(...[before, after].map(({ window }) => window.end - window.start));
  timeline.jump({ start: before.window.start, end: before.window.start + longest });
  fill(node, timeline.node);
}

/** `sources` and `links` hold one entry for each run. */
export function showComparison(main, comparison, sources, links = []) {
  const { diff, sides, changes } = comparison;
  const verdicts = [diff.before.verdict, diff.after.verdict];
  const stage = el("div", el("p.hint", "Loading the timelines…"));
  const longest = Math.max(...sides.map(({ trace }) => longestStep(trace)));
  const pair = (make) =>
    el(
      ".pair",
      sides.map((side, index) => el(".stack-of-cards", make(side, index))),
    );
  fill(
    main,
    outcome(comparison),
    el(
      ".pair",
      sides.map((side, index) => sideCard(NAMES[index], side, verdicts[index], links[index])),
    ),
    changesCard(changes),
    card("Timelines", "As recorded, on one scale, and lined up at the start of a step.", stage),
    pair(({ trace }, index) => [idleCard(trace, { longest, suffix: NAMES[index] }), topCards(trace, NAMES[index])]),
  );
  showTimelines(stage, sides, sources).catch((error) => fill(stage, problem(error.message)));
}
