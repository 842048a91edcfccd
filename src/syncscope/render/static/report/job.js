// A job of several ranks: the rank-by-step view, and the findings of all ranks together.
import { bar, button, card, el, inPortions, legend } from "../common/dom.js";
import { sectionCard } from "../common/sections.js";
import { duration } from "../common/words.js";
import { Combiner } from "./combined-gain.js";
import { FindingList } from "./findings.js";
import { oneClockCard } from "./one-clock.js";
import { summaryCard } from "./summary.js";

const PARTS = [
  ["neutral", "Own work", (step) => step.duration_ms - step.overlapped_ms - step.exposed_ms - step.waiting_ms],
  ["kernel", "Overlapped communication", (step) => step.overlapped_ms],
  ["collective", "Exposed communication", (step) => step.exposed_ms],
  ["wait", "Waiting for the last rank", (step) => step.waiting_ms],
];
const MOST_STEPS = 24;
export const JOB_TICKED = "job-ticked"; // In the address

function rankGrid(job, onrank) {
  const steps = job.ranks.reduce((most, rank) => Math.max(most, rank.steps.length), 0);
  const shown = Math.min(steps, MOST_STEPS);
  if (!shown) return null;
  const longest = job.ranks.flatMap((rank) => rank.steps).reduce((most, step) => Math.max(most, step.duration_ms), 0);
  const cell = (step) => {
    const title = PARTS.map(([, label, ms]) => `${label}: ${duration(Math.max(0, ms(step)))}`).join("\n");
    const parts = PARTS.map(([colour, , ms]) => ({ colour, share: ms(step) / longest }));
    return el("td", { title }, bar(parts), el("small", duration(step.duration_ms)));
  };
  const row = (rank) => {
    const late = rank.late && el("span.chip.bad", "late");
    const opener = button(rank.name, () => onrank(rank.trace), { class: "link" });
    return el("tr", el("th", { scope: "row" }, opener, late), rank.steps.slice(0, shown).map(cell));
  };
  const head = Array.from({ length: shown }, (_, index) =>
    el("th", { scope: "col" }, job.has_steps ? `Step ${job.first_step + index}` : "Whole trace"),
  );
  const body = el("tbody");
  const more = inPortions(body, job.ranks, row, 64);
  return card(
    job.has_steps ? "Ranks by step" : "Ranks",
    [
      "With the profiler on. The rank that waits least is the one that the others wait for.",
      shown < steps && ` The first ${shown} of ${steps} steps.`,
    ],
    el(".scrolls.ranks", el("table", el("thead", el("tr", el("td"), head)), body)),
    more,
    legend(PARTS),
  );
}

function jobFindings(job, { traces, patches }, ask, onrank) {
  if (!job.entries.length) return null;
  const list = new FindingList(job.entries, {
    patches,
    onchoose: (id) => list.choose(id),
    ontick: () => {
      list.keepTicks(JOB_TICKED);
      combiner.update();
    },
    action: ({ opens }) =>
      opens && button(`Open ${traces[opens.trace].name.toLowerCase()}`, () => onrank(opens.trace, opens.finding)),
  });
  const combiner = new Combiner(list, job, ask);
  list.restoreTicks(JOB_TICKED);
  list.choose(job.entries[0].id);
  combiner.update();
  return el("section.card", { "aria-label": "Findings of the job" }, list.node);
}

/** `ask` replays a set of findings. `onrank` gets the index of a trace to open, and perhaps a finding in it. */
export function jobCards(job, overview, ask, onrank) {
  const sections = job.sections.map((each) => sectionCard(each));
  return [
    summaryCard(job.summary),
    jobFindings(job, overview, ask, onrank),
    oneClockCard(job.clock, onrank),
    rankGrid(job, onrank),
    sections,
  ];
}
