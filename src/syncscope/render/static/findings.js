// The fix plan and the findings.
import { button, card, el, fill, prose } from "./dom.js";
import { baseName, duration, pays, rankList, speedup, times } from "./words.js";

const MOST_NAMED = 4;
const BLOCKING = ["host-sync", "launch-queue", "input-pipeline"];

export function gainChip(factor) {
  if (factor == null) return el("span.chip", { title: "The trace allows no prediction for this fix." }, "–");
  return el(pays(factor) ? "span.chip.good" : "span.chip", speedup(factor));
}

function shortPlace(finding) {
  const frame = finding.location ?? finding.library_frame;
  if (!frame) return finding.place;
  const place = finding.place.replace(frame.file, () => baseName(frame.file));
  return frame.exact || !finding.op ? place : `${finding.op} in ${place}`;
}

export function findingName(finding) {
  return el("span.finding-name", el("span", prose(finding.title)), el("small", shortPlace(finding)));
}

export function plannedUpTo(plan, index) {
  return plan.slice(0, index + 1).flatMap((step) => step.findings);
}

/** `onstep` gets the findings of a step and of all before it. */
export function planCard(trace, onstep) {
  if (!trace.plan.length) return null;
  const byId = new Map(trace.findings.map((finding) => [finding.id, finding]));
  const item = (step, index) => {
    const [named, more] = [step.findings.slice(0, MOST_NAMED), step.findings.length - MOST_NAMED];
    const together =
      step.findings.length > 1 &&
      el("span.hint", `These pay only together: the best of them alone gives ${speedup(step.best_alone_speedup)}.`);
    const content = [
      el("span.ordinal", `${index + 1}`),
      el(
        "span.fixes",
        named.map((id) => findingName(byId.get(id))),
        more > 0 && `and ${more} more`,
        together,
      ),
      el("span.outcome", `${duration(step.step_ms)} a step`),
      gainChip(step.cumulative_speedup),
    ];
    return el(
      "li",
      button(content, () => onstep(plannedUpTo(trace.plan, index), step.findings[0])),
    );
  };
  const hint = trace.plan.length > 1 && "Fix in this order. Each gain includes the fixes before it.";
  return card("Fix plan", hint, el("ol.plan", trace.plan.map(item)));
}

function sourceBlock(finding) {
  const frame = finding.location ?? finding.library_frame;
  if (!finding.place) return null;
  const code = frame?.source && el("pre", el("span.line", `${frame.line}`), frame.source);
  return el(".source", el("p", finding.place), code);
}

function stackBlock(finding) {
  if (!finding.stack.length) return null;
  const item = (frame) => el("li", `${frame.file}:${frame.line} `, el("b", frame.function));
  return el("details.stack", el("summary", "Python stack"), el("ol", finding.stack.map(item)));
}

function findingDetail(finding, ...actions) {
  const often = finding.count_per_step > 0 ? `${times(finding.count_per_step)} a step` : times(finding.count);
  const facts = [
    BLOCKING.includes(finding.category) && `${often} · host blocked ${duration(finding.blocked_ms)} in all`,
    finding.ranks.length > 0 && rankList(finding.ranks),
    finding.module,
    `rule ${finding.rule}`,
  ];
  const range = finding.speedup_range && ` (likely ${finding.speedup_range.map(speedup).join(" to ")})`;
  let gain = [el("b", speedup(finding.predicted_speedup)), " with this fix alone", range, "."];
  if (finding.predicted_speedup == null) gain = "The trace allows no prediction for this fix.";
  else if (finding.harmless) gain = `${speedup(finding.predicted_speedup)}: next to nothing, so you can leave it.`;
  else if (!pays(finding.predicted_speedup)) gain.push(" It pays together with other fixes.");
  const parts = [
    ["Cause", prose(finding.cause)],
    ["Fix", prose(finding.fix)],
    ["Gain", gain],
  ];
  return [
    el("h3", prose(finding.title)),
    el("p.hint", facts.filter(Boolean).join(" · ")),
    sourceBlock(finding),
    el(
      "dl.explanation",
      parts.map(([name, text]) => [el("dt", name), el("dd", text)]),
    ),
    stackBlock(finding),
    actions.some(Boolean) && el(".row", actions),
  ];
}

/** A list of findings beside the chosen one. */
export class FindingList {
  constructor(findings, { onchoose, ontick, actions }) {
    this.actions = actions;
    this.rows = new Map();
    const hidden = findings.filter((finding) => finding.predicted_speedup != null).length < 2; // Nothing to combine
    for (const finding of findings) {
      const label = `Fix: ${finding.title}, ${finding.place}`;
      const disabled = finding.predicted_speedup == null;
      const box = el("input", { type: "checkbox", "aria-label": label, disabled, hidden, onchange: ontick });
      const gain = finding.harmless ? el("span.chip", "harmless") : gainChip(finding.predicted_speedup);
      const opener = button([findingName(finding), gain], () => onchoose(finding.id));
      this.rows.set(finding.id, {
        finding,
        box,
        opener,
        node: el(finding.harmless ? "li.harmless" : "li", box, opener),
      });
    }
    const items = [...this.rows.values()].map((row) => row.node);
    this.list = el("ul.finding-list", { onkeydown: (event) => this.walk(event) }, items);
    this.combined = el("p.combined", { role: "status", hidden });
    this.detail = el("article.finding-detail");
    this.node = el(".findings", el(".finding-side", this.list, this.combined), this.detail);
  }

  get ticked() {
    return [...this.rows].filter(([, row]) => row.box.checked).map(([id]) => id);
  }

  tick(ids) {
    for (const [id, row] of this.rows) row.box.checked = ids.includes(id);
  }

  choose(id) {
    for (const [other, row] of this.rows) row.opener.setAttribute("aria-current", other === id);
    const { finding, node } = this.rows.get(id);
    this.chosen = finding;
    fill(this.detail, findingDetail(finding, this.actions(finding)));
    const [top, bottom] = [node.offsetTop, node.offsetTop + node.offsetHeight - this.list.clientHeight];
    this.list.scrollTop = Math.min(top, Math.max(bottom, this.list.scrollTop));
  }

  walk(event) {
    const sibling = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    const opener = sibling && event.target.closest("li")?.[sibling]?.querySelector("button");
    if (!opener) return;
    event.preventDefault();
    opener.focus();
    opener.click();
  }
}
