// The zoomable timeline: the recording, and under it the prediction, on one time axis.
import { button, el, fill, legend, prose } from "./dom.js";
import { Painter } from "./paint.js";
import { Panel } from "./panel.js";
import { firstAbove } from "./slices.js";
import { IDLE_CAUSES, amount, duration, plural } from "./words.js";

const NARROWEST_NS = 500;
const KEYS = "Drag to move; Ctrl and the wheel zoom. Keys: + − zoom, ← → move, N P next and previous time, 0 all.";
const STYLES = {
  kernel: "GPU work",
  copy: "Copy",
  collective: "Communication",
  wait: "Host blocked",
  mark: "Place of a finding",
  ...Object.fromEntries(Object.entries(IDLE_CAUSES).map(([cause, label]) => [`idle-${cause}`, label])),
};

export class Timeline {
  /** `onchoose` gets the finding of a slice that is clicked. */
  constructor(timeline, findings, { onchoose, names = ["Recorded", "Predicted"] }) {
    Object.assign(this, { findings, onchoose, everything: false, chosen: null });
    this.whole = { from: timeline.start, to: Math.max(timeline.end, timeline.start + NARROWEST_NS) };
    [this.recorded, this.predicted] = names.map((name) => new Panel(name, () => this.redraw()));
    this.recorded.show(timeline, "", false);
    this.axis = el("canvas.axis", { "aria-hidden": "true" });
    this.tip = el(".tip", { hidden: true });
    this.position = el("output.hint");
    this.stage = el(
      ".timeline",
      { tabindex: 0, role: "group", "aria-label": `Timeline. ${KEYS}`, onrestyle: () => this.redraw() },
      [this.axis, this.recorded.node, this.predicted.node, this.tip],
    );
    const used = new Set(this.recorded.layers.map((slices) => slices.style));
    const merged =
      timeline.grain > 0 && ` Away from findings, events under ${duration(timeline.grain / 1e6)} are joined.`;
    const key = legend(Object.entries(STYLES).filter(([style]) => used.has(style)));
    this.node = el("div", this.toolbar(), this.stage, key, el("p.hint", KEYS, merged));
    this.listen();
    this.setRange(this.whole.from, this.whole.to);
    new ResizeObserver(() => this.redraw()).observe(this.stage);
  }

  toolbar() {
    const onchange = (event) => {
      this.everything = event.target.checked;
      for (const panel of [this.recorded, this.predicted]) panel.arrange(this.everything);
      this.redraw();
    };
    return el(
      ".row.toolbar",
      button("−", () => this.zoom(2), { "aria-label": "Zoom out" }),
      button("+", () => this.zoom(0.5), { "aria-label": "Zoom in" }),
      button("Whole trace", () => this.setRange(this.whole.from, this.whole.to)),
      el("label.tick", el("input", { type: "checkbox", onchange }), "All rows"),
      this.position,
    );
  }

  choose(finding) {
    this.chosen = finding;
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
    this.predicted.show(timeline, caption, this.everything);
    this.redraw();
  }

  setRange(from, to) {
    const { from: first, to: last } = this.whole;
    const span = Math.min(Math.max(to - from, NARROWEST_NS), last - first);
    const start = Math.min(Math.max(from, first), last - span);
    this.range = { from: start, to: start + span };
    this.position.value = `${duration(span / 1e6)} from ${duration(start / 1e6)}`;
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

  /** Centres the next (1) or the previous (-1) time that the chosen finding, or else any sync, occurs. */
  seek(direction) {
    const centre = (this.range.from + this.range.to) / 2;
    const marks = this.recorded.layers.filter((slices) =>
      this.chosen ? slices.finding === this.chosen && !slices.style.startsWith("idle") : slices.style === "wait",
    );
    const ends = marks.map(
      ({ reach }) => reach[direction > 0 ? firstAbove(reach, centre + 1) : firstAbove(reach, centre - 1) - 1],
    );
    const nearest = Math.min(...ends.filter(Number.isFinite).map((end) => Math.abs(end - centre)));
    if (nearest < Infinity) this.move(direction * nearest);
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.stage.clientWidth <= Painter.gutter(0)) return;
      this.axis.style.width = `${this.recorded.canvas.clientWidth}px`;
      new Painter(this.axis, this.range).axis();
      for (const panel of [this.recorded, this.predicted]) panel.draw(this.range, this.chosen);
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
    return time >= this.range.from && panel?.hit(event.offsetY, time, 2 * pixel);
  }

  describe({ slices, index, queue }, time) {
    if (queue) return el("b", `${amount(queue.depths[firstAbove(queue.times, time) - 1] ?? 0)} in the queue`);
    const count = slices.counts?.[index] ?? 1;
    const finding = this.findings.find(({ id }) => id === slices.finding);
    return [
      el(
        "b",
        slices.style.startsWith("idle") && "GPU idle: ",
        slices.nameOf(index),
        count > 1 && ` and ${plural(count - 1, "other")}`,
      ),
      el("span", `${duration(slices.durations[index] / 1e6)}, from ${duration(slices.starts[index] / 1e6)}`),
      finding && el("span", "Finding: ", prose(finding.title)),
    ];
  }

  hover(event) {
    const found = this.hit(event);
    this.tip.hidden = !found;
    this.stage.classList.toggle("pointing", Boolean(found?.slices?.finding));
    if (!found) return;
    fill(this.tip, this.describe(found, this.locate(event).time));
    const { left, top, width } = this.stage.getBoundingClientRect();
    const x = Math.max(0, Math.min(event.clientX - left + 12, width - this.tip.offsetWidth));
    this.tip.style.translate = `${x}px ${event.clientY - top + 16}px`;
  }

  press(event) {
    const span = this.range.to - this.range.from;
    const actions = [
      [["+", "=", "w"], () => this.zoom(1 / 1.5)],
      [["-", "s"], () => this.zoom(1.5)],
      [["arrowleft", "a"], () => this.move(-span / 8)],
      [["arrowright", "d"], () => this.move(span / 8)],
      [["0"], () => this.setRange(this.whole.from, this.whole.to)],
      [["n"], () => this.seek(1)],
      [["p"], () => this.seek(-1)],
    ];
    const action = actions.find(([keys]) => keys.includes(event.key.toLowerCase()));
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action[1]();
  }

  roll(event) {
    const { time, pixel } = this.locate(event);
    const sideways = event.shiftKey
      ? event.deltaX + event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(Math.max(-60, Math.min(60, event.deltaY)) / 150), time);
    else if (sideways) this.move(sideways * pixel);
    else return; // The plain wheel scrolls the page.
    event.preventDefault();
  }

  listen() {
    const on = (name, handler) => this.stage.addEventListener(name, handler, { passive: false });
    let drag = null;
    on("keydown", (event) => this.press(event));
    on("wheel", (event) => this.roll(event));
    on("dblclick", (event) => this.zoom(1 / 3, this.locate(event).time));
    on("pointerleave", () => (this.tip.hidden = true));
    on("pointercancel", () => (drag = null));
    on("pointerdown", (event) => {
      if (event.button !== 0 || event.target.tagName !== "CANVAS") return;
      drag = { x: event.clientX, travelled: 0 };
      event.target.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => {
      if (!drag) return this.hover(event);
      this.move((drag.x - event.clientX) * this.locate(event).pixel);
      drag = { x: event.clientX, travelled: drag.travelled + Math.abs(drag.x - event.clientX) };
    });
    on("pointerup", (event) => {
      const finding = drag?.travelled < 4 && this.hit(event)?.slices?.finding;
      drag = null;
      if (finding) this.onchoose?.(finding);
    });
  }
}
