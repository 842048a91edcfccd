// The zoomable timeline: the recording, and under it the prediction, on one time axis.
import { button, el, fill, legend, prose } from "../common/dom.js";
import { IDLE_CAUSES, amount, duration, figure, plural } from "../common/words.js";
import { Painter } from "./paint.js";
import { Panel } from "./panel.js";
import { listenToPointer } from "./pointer.js";
import { Finder } from "./search.js";
import { across, beside, startOf } from "./selection.js";
import { firstAbove } from "./slices.js";

const NARROWEST_NS = 500;
const KEYS =
  "Drag to move; Ctrl and the wheel zoom. Keys: + − zoom, ← → move, 0 all; N P select the next and previous " +
  "occurrence, ↑ ↓ an event on another row, and , . its neighbours.";
const STYLES = {
  kernel: "GPU work",
  copy: "Copy",
  collective: "Communication",
  wait: "Host blocked",
  mark: "Place of a finding",
  ...IDLE_CAUSES,
};

export class Timeline {
  /** `titles` has each finding's, by id. `onchoose` gets the finding of a slice that is clicked. */
  constructor(timeline, titles, { onchoose, names = ["Recorded", "Predicted"] }) {
    Object.assign(this, { titles, onchoose, everything: false, chosen: null, selected: null });
    this.whole = { from: timeline.start, to: Math.max(timeline.end, timeline.start + NARROWEST_NS) };
    [this.recorded, this.predicted] = names.map((name) => new Panel(name, () => this.redraw()));
    this.recorded.show(timeline, "", false);
    this.axis = el("canvas.axis", { "aria-hidden": "true" });
    this.tip = el(".tip", { hidden: true });
    this.position = el("output.position.hint");
    this.details = el("p.selection", { role: "status" });
    this.finder = new Finder(this);
    this.stage = el(
      ".timeline",
      { tabindex: 0, role: "group", "aria-label": `Timeline. ${KEYS}`, onrestyle: () => this.redraw() },
      [this.axis, this.recorded.node, this.predicted.node, this.tip],
    );
    const used = new Set(this.recorded.layers.map((slices) => slices.style));
    const merged =
      timeline.grain > 0 && ` Away from findings, events under ${duration(timeline.grain / 1e6)} are joined.`;
    const key = legend(Object.entries(STYLES).filter(([style]) => used.has(style)));
    this.node = el("div", this.toolbar(), this.details, this.stage, key, el("p.hint", KEYS, merged));
    this.stage.addEventListener("keydown", (event) => this.press(event));
    listenToPointer(this);
    this.select(null);
    this.setRange(this.whole.from, this.whole.to);
    new ResizeObserver(() => this.redraw()).observe(this.stage);
  }

  toolbar() {
    this.allRows = el("input", { type: "checkbox", onchange: () => this.showRows(this.allRows.checked) });
    return el(
      ".row.toolbar",
      button("−", () => this.zoom(2), { "aria-label": "Zoom out" }),
      button("+", () => this.zoom(0.5), { "aria-label": "Zoom in" }),
      button("Whole trace", () => this.setRange(this.whole.from, this.whole.to)),
      el("label.tick", this.allRows, "All rows"),
      this.finder.node,
      this.position,
    );
  }

  showRows(everything) {
    this.everything = this.allRows.checked = everything;
    for (const panel of [this.recorded, this.predicted]) panel.arrange(everything);
    this.redraw();
  }

  /** Picks out the findings with these ids. */
  choose(findings) {
    this.chosen = findings;
    this.finder.search.value = "";
    this.finder.collect();
    this.redraw();
  }

  jump({ start, end }) {
    const margin = (end - start) / 100;
    this.setRange(start - margin, end + margin);
  }

  /** Widens what can be reached to all of another timeline. */
  include({ start, end }) {
    this.whole = { from: Math.min(this.whole.from, start), to: Math.max(this.whole.to, end) };
  }

  caption(text) {
    fill(this.recorded.caption, text);
  }

  showBelow(timeline, caption) {
    if (this.selected?.panel === this.predicted) this.select(null);
    this.predicted.show(timeline, caption, this.everything);
    if (timeline) this.include(timeline);
    this.redraw();
  }

  setRange(from, to) {
    const { from: first, to: last } = this.whole;
    const span = Math.min(Math.max(to - from, NARROWEST_NS), last - first);
    const start = Math.min(Math.max(from, first), last - span);
    this.range = { from: start, to: start + span };
    this.position.value = `${duration(span / 1e6)} from ${figure(start / 1e6)} ms`;
    this.tip.hidden = true;
    this.redraw();
  }

  zoom(factor, anchor = (this.range.from + this.range.to) / 2) {
    const { from, to } = this.range;
    const allowed = Math.max(factor, NARROWEST_NS / (to - from));
    this.setRange(anchor - (anchor - from) * allowed, anchor + (to - anchor) * allowed);
  }

  move(ns) {
    this.setRange(this.range.from + ns, this.range.to + ns);
  }

  select(spot) {
    this.selected = spot;
    fill(this.details, spot ? this.describe(spot) : el("span", "Click or tap an event to see its name and duration."));
    this.finder.recount();
    this.redraw();
  }

  /** Selects an event, and brings it into view. */
  goTo(spot) {
    if (!spot) return;
    const { panel, slices, index } = spot;
    if (!panel.rowOf(slices)) this.showRows(true);
    panel.scrollTo(panel.rowOf(slices));
    const [start, end] = [startOf(spot), startOf(spot) + slices.durations[index]];
    const { from, to } = this.range;
    const fits = end - start < to - from;
    if (fits ? start < from || end > to : end < from || start > to) this.move((start + end - from - to) / 2);
    this.select(spot);
  }

  changeRow(direction) {
    const { from, to } = this.range;
    const { selected } = this;
    const middle = selected ? startOf(selected) + selected.slices.durations[selected.index] / 2 : (from + to) / 2;
    this.goTo(across([this.recorded, this.predicted], selected, direction, Math.min(Math.max(middle, from), to)));
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.stage.clientWidth <= Painter.gutter(0)) return;
      this.axis.style.width = `${this.recorded.canvas.clientWidth}px`;
      new Painter(this.axis, this.range).axis();
      for (const panel of [this.recorded, this.predicted]) panel.draw(this.range, this.chosen, this.selected);
    });
  }

  /** The time under the pointer, and the time that a pixel spans. */
  locate(event) {
    const { left, width } = this.axis.getBoundingClientRect();
    const gutter = Painter.gutter(width);
    const pixel = (this.range.to - this.range.from) / (width - gutter);
    return { time: this.range.from + (event.clientX - left - gutter) * pixel, pixel };
  }

  hit(event) {
    const { time, pixel } = this.locate(event);
    const panel = [this.recorded, this.predicted].find(({ canvas }) => canvas === event.target);
    return time >= this.range.from && panel?.hit(event.offsetY, time, (event.pointerType === "touch" ? 10 : 2) * pixel);
  }

  describe({ slices, index, queue }, time) {
    if (queue) return el("b", `${amount(queue.depths[firstAbove(queue.times, time) - 1] ?? 0)} in the queue`);
    const count = slices.counts?.[index] ?? 1;
    const title = this.titles[slices.finding];
    return [
      el(
        "b",
        slices.style.startsWith("idle") && "GPU idle: ",
        slices.nameOf(index),
        count > 1 && ` and ${plural(count - 1, "other")}`,
      ),
      el("span", `${duration(slices.durations[index] / 1e6)}, from ${(slices.starts[index] / 1e6).toFixed(3)} ms`),
      title && el("span", "Finding: ", prose(title)),
    ];
  }

  press(event) {
    const span = this.range.to - this.range.from;
    const actions = [
      [["+", "=", "w"], () => this.zoom(1 / 1.5)],
      [["-", "s"], () => this.zoom(1.5)],
      [["arrowleft", "a"], () => this.move(-span / 8)],
      [["arrowright", "d"], () => this.move(span / 8)],
      [["0"], () => this.setRange(this.whole.from, this.whole.to)],
      [["n"], () => this.finder.step(1)],
      [["p"], () => this.finder.step(-1)],
      [["arrowdown"], () => this.changeRow(1)],
      [["arrowup"], () => this.changeRow(-1)],
      [["."], () => this.selected && this.goTo(beside(this.selected, 1))],
      [[","], () => this.selected && this.goTo(beside(this.selected, -1))],
      [["escape"], () => this.select(null)],
    ];
    const action = actions.find(([keys]) => keys.includes(event.key.toLowerCase()));
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action[1]();
  }
}
