// The combined gain of the ticked findings. Gains don't add up, so each figure comes from the Python replay.
import { button, chip, el, fill, prose } from "../common/dom.js";
import { plural } from "../common/words.js";

const NOT_STORED =
  "This file does not hold a replay of this set. `syncscope serve` and the TensorBoard tab replay any set.";

function keyOf(ids) {
  return JSON.stringify([...ids].sort());
}

export class Combiner {
  /**
   * `ask` replays a set of findings; a file with no server behind it has none.
   * `onprediction` gets a timeline and its caption, or null and the reason why there is none.
   */
  constructor(list, subject, ask, onprediction) {
    Object.assign(this, { list, subject, ask, onprediction, known: new Map() });
    this.learn(subject.gains);
  }

  learn(predictions) {
    for (const prediction of predictions) this.known.set(keyOf(prediction.findings), prediction);
  }

  /** Predicts for what is ticked, and with nothing ticked for the chosen finding. */
  async update() {
    const { ticked, chosen } = this.list;
    const ids = (ticked.length ? ticked : [chosen]).flatMap((entry) => entry.findings);
    const key = (this.latest = keyOf(ids));
    if (!ticked.length && !chosen.can_tick) return this.show(null, chosen.why_unpredicted);
    const known = this.known.get(key);
    if (this.ask && (!known || (this.onprediction && !("timeline" in known)))) {
      this.show(known, "Replaying the trace…");
      try {
        this.known.set(key, await this.ask(ids));
      } catch (error) {
        const again = error.cause === "server" && button("Try again", () => this.update(), { class: "link" });
        return key === this.latest && this.show(known, error.message, again);
      }
    }
    if (key === this.latest) this.show(this.known.get(key), this.known.get(key)?.no_timeline ?? NOT_STORED);
  }

  /** `lack` says why the prediction, or its timeline, is missing. */
  show(prediction, lack, action) {
    const { ticked, combined } = this.list;
    const { per, time } = this.subject;
    const fixed = `with ${ticked.length ? plural(ticked.length, "finding") : "the chosen finding"} fixed`;
    if (!ticked.length) fill(combined, el("span.hint", "Tick findings to see their combined gain."));
    else if (prediction) fill(combined, chip(prediction.chip), ` ${fixed}: ${prediction.time} ${per}`);
    else fill(combined, el("span.hint", prose(lack)), " ", action);
    const caption = prediction?.timeline && `${fixed} and no profiler: ${prediction.time} ${per} instead of ${time}`;
    this.onprediction?.(prediction?.timeline, caption || [prose(lack), " ", !(ticked.length && !prediction) && action]);
  }
}
