// A job of several ranks: the rank-by-step view, and the findings of all ranks together.
import { Combiner, reportedPredictions } from "./combining.js";
import { bar, button, card, el, legend } from "./dom.js";
import { FindingList } from "./findings.js";
import { summary } from "./summary.js";
import { amount, duration, rankList } from "./words.js";

const PARTS = [
  ["neutral", "Own work", (step) => step.duration_ms - step.overlapped_ms - step.exposed_ms - step.waiting_ms],
  ["kernel", "Communication behind other work", (step) => step.overlapped_ms],
  ["collective", "Exposed communication", (step) => step.exposed_ms],
  ["wait", "Waiting for the last rank", (step) => step.waiting_ms],
];
const MOST_CELLS = 8000;

function rankGrid(job, onrank) {
  const cycles = new Set(job.ranks.map((rank) => rank.cycle)).size;
  const steps = job.ranks.reduce((most, rank) => Math.max(most, rank.steps.length), 0);
  const shown = Math.min(steps, Math.ceil(MOST_CELLS / job.ranks.length));
  if (!shown) return null;
  const longest = job.ranks.flatMap((rank) => rank.steps).reduce((most, step) => Math.max(most, step.duration_ms), 0);
  const cell = (step) => {
    const title = PARTS.map(([, label, ms]) => `${label}: ${duration(Math.max(0, ms(step)))}`).join("\n");
    const parts = PARTS.map(([colour, , ms]) => ({ colour, share: ms(step) / longest }));
    return el("td", { title }, bar(parts), el("small", duration(step.duration_ms)));
  };
  const row = (rank) => {
    const name = `Rank ${rank.rank}${cycles > 1 ? `, cycle ${rank.cycle}` : ""}`;
    const late = job.straggler_ranks.includes(rank.rank) && el("span.chip.bad", "late");
    const opener = button(name, () => onrank(rank.trace), { class: "link" });
    return el("tr", el("th", { scope: "row" }, opener, late), rank.steps.slice(0, shown).map(cell));
  };
  const head = Array.from({ length: shown }, (_, index) => el("th", { scope: "col" }, `Step ${index}`));
  return card(
    "Ranks by step",
    [
      "The rank that waits least is the one that the others wait for.",
      shown < steps && ` The first ${shown} of ${steps} steps.`,
    ],
    el(".scrolls.ranks", el("table", el("thead", el("tr", el("td"), head)), el("tbody", job.ranks.map(row)))),
    legend(PARTS),
  );
}

function jobFindings({ job, traces }, source, onrank) {
  if (!job.findings.length) return null;
  const actions = (finding) => {
    const index = traces.findIndex((trace) => trace.findings.some(({ id }) => id === finding.id));
    const trace = index >= 0 ? index : job.ranks.find(({ rank }) => finding.ranks.includes(rank))?.trace;
    const rank = job.ranks.find((candidate) => candidate.trace === trace)?.rank;
    return rank != null && button(`Open rank ${rank}`, () => onrank(trace, finding.id));
  };
  const list = new FindingList(job.findings, {
    onchoose: (id) => list.choose(id),
    ontick: () => combiner.update(),
    actions,
  });
  const combiner = new Combiner(list, source.jobWhatIf);
  combiner.learn(reportedPredictions(job));
  list.choose(job.findings[0].id);
  combiner.update();
  return card(
    "Findings of the job",
    "Gains are for the whole job, in which every rank waits for the slowest.",
    list.node,
  );
}

/** `onrank` gets the index of a trace to open, and perhaps a finding in it. */
export function jobCards(report, source, onrank) {
  const { job } = report;
  const facts = [
    ["Ranks", amount(new Set(job.ranks.map(({ rank }) => rank)).size)],
    ["Late", job.straggler_ranks.length ? rankList(job.straggler_ranks) : "None"],
  ];
  return [
    summary(job, facts, [...report.warnings, ...job.warnings]),
    rankGrid(job, onrank),
    jobFindings(report, source, onrank),
  ];
}
