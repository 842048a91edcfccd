// One timeline on screen. Its canvas is only as tall as what shows, however many rows there are to scroll through.
import { el, fill } from "../common/dom.js";
import { Painter, layOut } from "./paint.js";
import { unpackTimeline } from "./slices.js";

const TALLEST = 560;

export class Panel {
  constructor(name, onscroll) {
    this.canvas = el("canvas", { role: "img", "aria-label": `${name} timeline` });
    this.content = el("div", this.canvas);
    this.scroller = el(".panel-rows", { onscroll }, this.content);
    this.caption = el("span");
    this.node = el(".panel", { hidden: true }, el("h3", name, this.caption), this.scroller);
    this.rows = [];
  }

  /** With no timeline, the caption says why. */
  show(timeline, caption, everything) {
    this.timeline = timeline && unpackTimeline(timeline);
    this.node.hidden = !timeline && !caption;
    this.node.classList.toggle("lacking", !timeline);
    this.scroller.hidden = !timeline;
    fill(this.caption, caption);
    this.arrange(everything);
  }

  arrange(everything) {
    const { rows, height } = this.timeline ? layOut(this.timeline, everything) : { rows: [], height: 0 };
    this.rows = rows;
    this.content.style.height = `${height}px`;
    this.canvas.style.height = this.scroller.style.height = `${Math.min(height, TALLEST)}px`;
  }

  draw(range, chosen, selected) {
    if (!this.timeline) return;
    const painter = new Painter(this.canvas, range);
    painter.beyond(this.timeline.covers);
    painter.rows(this.rows, this.scroller.scrollTop, chosen);
    const row = selected && this.rowOf(selected.slices);
    if (row) painter.outline(selected, row.top - this.scroller.scrollTop, row.height);
  }

  rowOf(slices) {
    return this.rows.find((row) => row.layers?.includes(slices));
  }

  scrollTo({ top, height }) {
    const { scrollTop, clientHeight } = this.scroller;
    this.scroller.scrollTop = Math.min(top, Math.max(top + height - clientHeight, scrollTop));
  }

  /** The topmost slice on the row at a height, or the queue's row. */
  hit(y, time, slack) {
    const depth = y + this.scroller.scrollTop;
    const row = this.rows.find((candidate) => depth >= candidate.top && depth < candidate.top + candidate.height);
    for (const slices of [...(row?.layers ?? [])].reverse()) {
      const index = slices.at(time, slack);
      if (index >= 0) return { panel: this, slices, index };
    }
    return row?.queue ? { queue: row.queue } : null;
  }

  /** Every layer, in shown rows or not. */
  get layers() {
    return this.timeline.groups.flatMap((group) => group.lines.flatMap((line) => line.layers));
  }
}
