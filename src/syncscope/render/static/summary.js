// The top of a report: the verdict, and the step time now and after the fixes.
import { bar, el, prose } from "./dom.js";
import { BOUNDS, amount, duration, hasSteps, pays, percent, plural, speedup } from "./words.js";

export function boundBadge(bound) {
  return el("span.badge", { "data-bound": bound }, BOUNDS[bound] ?? bound);
}

/** Rows are [label, milliseconds, colour]. */
export function stepBars(rows) {
  const longest = Math.max(...rows.map(([, ms]) => ms ?? 0));
  const row = ([label, ms, colour]) => [
    el("span", label),
    bar([{ share: ms / longest, colour }]),
    el("b", duration(ms)),
  ];
  return el(".step-bars", rows.map(row));
}

export function headline(figure, caption, tone) {
  return el("p.headline", el("strong", { class: tone }, figure), el("span", caption));
}

/** The plan also holds fixes that are no syncs, so its end is the whole gain. */
function gainPanel(subject) {
  const { plan = [], findings } = subject;
  // A job has no plan, and its best fix may be no sync.
  const [best] = findings.filter((finding) => finding.predicted_speedup > subject.predicted_speedup);
  const factor = plan.at(-1)?.cumulative_speedup ?? (best ?? subject).predicted_speedup;
  const now = subject.step_ms ?? subject.recorded_step_ms;
  if (now == null) return null;
  if (!pays(factor)) {
    const note = factor == null ? "This trace allows no prediction." : "Removing syncs would gain little or nothing.";
    return el(".gain", headline(duration(now), hasSteps(subject) ? "a step" : "in all"), el("p.hint", note));
  }
  const planned = new Set(plan.length ? plan.flatMap((step) => step.findings) : [best?.id]);
  const onlySyncs = findings.every(({ id, category }) => category === "host-sync" || !planned.has(id));
  const range = onlySyncs && subject.speedup_range && `Likely ${subject.speedup_range.map(speedup).join(" to ")}. `;
  const bars = [
    [hasSteps(subject) ? "Step now" : "Now", now, "neutral"],
    plan.length > 1 && ["After fix 1", plan[0].step_ms, "neutral"],
    [plan.length > 1 ? "After all fixes" : "After fixing", now / factor, "good"],
  ];
  return el(
    ".gain",
    headline(speedup(factor), plan.length > 1 ? "as fast after the whole plan" : "as fast after fixing", "good"),
    stepBars(bars.filter(Boolean)),
    el("p.hint", onlySyncs ? range : "If each fix removes its cause in full. ", "Times are without the profiler."),
  );
}

export function traceFacts(trace) {
  const gpus = [...new Set(trace.devices.map((device) => device.name).filter(Boolean))].join(", ");
  return [
    trace.gpu_idle_share != null && ["GPU idle, as recorded", percent(trace.gpu_idle_share)],
    trace.shows_syncs &&
      (hasSteps(trace) ? ["Syncs a step", amount(trace.host_syncs_per_step)] : ["Syncs", amount(trace.host_syncs)]),
    hasSteps(trace) && ["Steps", amount(trace.steps)],
    ["Confidence", trace.confidence[0].toUpperCase() + trace.confidence.slice(1)],
    gpus && [trace.devices.length > 1 ? `${trace.devices.length} GPUs` : "GPU", gpus],
  ];
}

export function notes(warnings, open = false) {
  if (!warnings.length) return null;
  const items = warnings.map((warning) => el("li", prose(warning.message)));
  return el(
    "details.notes",
    { open },
    el("summary", `${plural(warnings.length, "note")} on this recording`),
    el("ul", items),
  );
}

export function factList(facts) {
  return el(
    "dl.facts",
    facts.filter(Boolean).map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );
}

/** `subject` is a trace or a job. A rank leaves the headline, and the gain, to its job. */
export function summary(subject, facts, warnings, isRank = false) {
  const doubtful = subject.verdict.bound === "unknown" || subject.confidence === "low";
  return el(
    "section.card.summary",
    { "aria-label": "Verdict" },
    el(
      ".verdict",
      boundBadge(subject.verdict.bound),
      el(isRank ? "h2.sentence" : "h1.sentence", prose(subject.verdict.summary)),
      factList(facts),
    ),
    !isRank && gainPanel(subject),
    notes(warnings, doubtful),
  );
}
