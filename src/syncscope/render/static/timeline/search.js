// Steps through the events that a search finds, or else the chosen finding's, or else all syncs.
import { button, el } from "../common/dom.js";
import { amount } from "../common/words.js";
import { sameSpot, spotsIn, startOf } from "./selection.js";

export class Finder {
  constructor(timeline) {
    this.timeline = timeline;
    const onkeydown = (event) => event.key === "Enter" && this.step(event.shiftKey ? -1 : 1);
    const label = "Search events";
    const oninput = () => this.collect();
    this.search = el("input", { type: "search", placeholder: label, "aria-label": label, oninput, onkeydown });
    this.count = el("output.occurrence");
    this.buttons = [
      button("‹", () => this.step(-1), { "aria-label": "Previous occurrence" }),
      button("›", () => this.step(1), { "aria-label": "Next occurrence" }),
    ];
    this.node = el(".row.finder", this.search, this.buttons, this.count);
    this.collect();
  }

  collect() {
    const { recorded, chosen } = this.timeline;
    const query = this.search.value.trim().toLowerCase();
    if (query) {
      const found = recorded.timeline.names.map((name) => name.toLowerCase().includes(query));
      // A wait repeats its operator's name.
      this.spots = spotsIn(
        recorded,
        ({ finding, style }) => !finding && style !== "wait",
        (name) => found[name],
      );
    } else {
      const isMark = ({ finding, style }) =>
        chosen ? chosen.has(finding) && !style.startsWith("idle") : style === "wait";
      this.spots = spotsIn(recorded, isMark);
    }
    this.noun = query ? ["match", "matches"] : chosen ? ["occurrence", "occurrences"] : ["wait", "waits"];
    for (const each of this.buttons) each.disabled = !this.spots.length;
    this.recount();
  }

  recount() {
    const total = this.spots.length;
    this.at = this.spots.findIndex((spot) => sameSpot(this.timeline.selected, spot));
    const noun = this.noun[total === 1 ? 0 : 1];
    this.count.value = this.at < 0 ? `${amount(total)} ${noun}` : `${amount(this.at + 1)} of ${amount(total)}`;
  }

  /** Goes round at either end. With none selected, it starts from the left of the view. */
  step(direction) {
    const { spots } = this;
    if (!spots.length) return;
    const firstInView = Math.max(
      0,
      spots.findIndex((spot) => startOf(spot) >= this.timeline.range.from),
    );
    const next = this.at < 0 ? firstInView - (direction < 0) : this.at + direction;
    this.timeline.goTo(spots.at(next % spots.length));
  }
}
