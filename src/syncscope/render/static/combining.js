// The combined gain of the ticked findings. Gains don't add up, so each figure comes from the Python replay.
import { el, fill } from "./dom.js";
import { plannedUpTo } from "./findings.js";
import { duration, pays, plural, speedup } from "./words.js";

function keyOf(ids) {
  return JSON.stringify([...ids].sort());
}

/** What the report of a trace or a job already tells: each fix alone, all syncs, and the plan's steps. */
export function reportedPredictions({ findings, plan = [], step_ms, predicted_speedup }) {
  const syncs = findings.filter((finding) => finding.category === "host-sync" && finding.predicted_speedup != null);
  const sets = [
    [syncs.map(({ id }) => id), predicted_speedup],
    ...findings.map((finding) => [[finding.id], finding.predicted_speedup]),
    ...plan.map((step, index) => [plannedUpTo(plan, index), step.cumulative_speedup]),
  ];
  return sets
    .filter(([, factor]) => factor != null)
    .map(([ids, factor]) => ({ findings: ids, speedup: factor, step_ms: step_ms / factor }));
}

export class Combiner {
  /** `ask` replays a set of findings; a file with no server behind it has none. */
  constructor(list, ask, onprediction) {
    Object.assign(this, { list, ask, onprediction, known: new Map() });
  }

  learn(predictions) {
    for (const prediction of predictions) this.known.set(keyOf(prediction.findings), prediction);
  }

  /** Predicts for what is ticked, and with nothing ticked for the chosen finding. */
  async update() {
    const { ticked, chosen, combined } = this.list;
    const ids = ticked.length ? ticked : [chosen.id];
    const key = (this.latest = keyOf(ids));
    const tell = (...text) =>
      fill(combined, ticked.length ? text : el("span.hint", "Tick findings to see their combined gain."));
    const known = this.known.get(key);
    const predictable = ticked.length > 0 || chosen.predicted_speedup != null;
    if (this.ask && predictable && (!known || (this.onprediction && !known.timeline))) {
      tell(known ? this.sentence(known) : el("span.hint", "Replaying the trace…"));
      this.onprediction?.(null);
      try {
        this.known.set(key, await this.ask(ids));
      } catch (error) {
        if (key === this.latest) fill(combined, el("span.bad", error.message));
        return;
      }
      if (key !== this.latest) return;
    }
    const prediction = this.known.get(key);
    const advice = [
      "This file holds each fix alone, and the plan. For any other set, use ",
      el("code", "syncscope serve"),
      ".",
    ];
    tell(prediction ? this.sentence(prediction) : el("span.hint", advice));
    this.onprediction?.(prediction, ticked.length ? plural(ticked.length, "ticked finding") : "the chosen finding");
  }

  sentence(prediction) {
    const gain = el(pays(prediction.speedup) ? "b.good" : "b", speedup(prediction.speedup));
    return [
      gain,
      ` with ${plural(prediction.findings.length, "finding")} fixed: ${duration(prediction.step_ms)} a step`,
    ];
  }
}
