// Draws a timeline on a canvas.
import { amount, briefName } from "../common/words.js";
import { firstAbove } from "./slices.js";

const HEIGHTS = { heading: 24, line: 19, queue: 34 };
const PALE_STYLES = new Set(["step", "frame", "label", "operator", "call", "mark"]);

/** The rows to draw, each with its top and height. */
export function layOut(timeline, everything) {
  const rows = [];
  let top = 0;
  const add = (kind, content) => {
    rows.push({ kind, top, height: HEIGHTS[kind], ...content });
    top += HEIGHTS[kind];
  };
  const wanted = (item) => everything || !item.detail;
  let queue = timeline.queue;
  for (const group of timeline.groups.filter(wanted)) {
    if (queue && group.on_gpu) {
      add("heading", {
        label: "Launch queue",
        note: "work that the host has launched and the GPU has not finished",
      });
      add("queue", { queue, label: `Peak ${amount(queue.peak)}` });
      queue = null;
    }
    if (group.label) add("heading", { label: group.label });
    for (const line of group.lines.filter(wanted)) add("line", line);
  }
  return { rows, height: top + 8 };
}

/** Few shades, so that neighbours often share one. */
function shade(density) {
  return Math.round(4 * density) / 4;
}

/** Fills spans from left to right, on whole pixels, and those that touch and look alike in one go. */
class Strip {
  constructor(context, colour, top, height) {
    Object.assign(this, { context, top, height, left: 0, right: 0, alpha: 0 });
    context.fillStyle = colour;
  }

  add(left, right, alpha) {
    if (alpha !== this.alpha || Math.round(left) > this.right) {
      this.flush();
      this.left = this.right = Math.round(left);
      this.alpha = alpha;
    }
    this.right = Math.max(this.right, Math.round(right));
  }

  flush() {
    if (!this.alpha) return;
    this.context.globalAlpha = this.alpha;
    this.context.fillRect(this.left, this.top, this.right - this.left, this.height);
  }
}

/** One frame on one canvas. */
export class Painter {
  constructor(canvas, { from, to }) {
    const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    const size = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    Object.assign(this, { from, to, width, height, gutter: Painter.gutter(width), styles: getComputedStyle(canvas) });
    this.pixel = (to - from) / (width - this.gutter);
    this.context = canvas.getContext("2d");
    this.context.setTransform(ratio, 0, 0, ratio, 0, 0);
    this.context.clearRect(0, 0, width, height);
    this.context.textBaseline = "middle";
    this.font(400);
  }

  static gutter(width) {
    return width < 600 ? 76 : 104;
  }

  font(weight) {
    this.context.font = `${weight} 11px ${this.styles.fontFamily}`;
  }

  colour(name) {
    return this.styles.getPropertyValue(`--${name}`);
  }

  use(name, alpha = 1) {
    Object.assign(this.context, { fillStyle: this.colour(name), globalAlpha: alpha });
  }

  x(time) {
    return Math.min(this.width, this.gutter + Math.max(0, time - this.from) / this.pixel);
  }

  /** Text cut to a width. */
  text(text, x, y, room) {
    let shown = text.slice(0, Math.ceil(room / 4));
    const width = this.context.measureText(shown).width;
    if (width > room || shown !== text)
      shown = `${shown.slice(0, Math.floor((shown.length * room) / Math.max(width, room)) - 2)}…`;
    this.context.fillText(shown, x, y, room);
  }

  axis() {
    const rough = 110 * this.pixel;
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((factor) => decade * factor >= 0.8 * rough);
    const digits = Math.max(0, 6 - Math.floor(Math.log10(step)));
    for (let tick = Math.ceil(this.from / step); tick * step < this.to; tick++) {
      const x = Math.round(this.x(tick * step));
      this.use("border");
      this.context.fillRect(x, 4, 1, this.height);
      this.use("muted");
      const label = `${((tick * step) / 1e6).toFixed(digits)} ms`;
      if (x + 5 + this.context.measureText(label).width < this.width)
        this.context.fillText(label, x + 5, this.height / 2);
    }
  }

  /** `chosen` has the findings whose slices are picked out. */
  rows(rows, scrolled, chosen) {
    this.bands(rows, chosen);
    for (const row of rows) {
      const top = row.top - scrolled;
      if (top + row.height < 0 || top > this.height) continue;
      if (row.kind === "heading") {
        this.heading(row, top);
        continue;
      }
      this.use("muted");
      this.text(row.label, 8, top + row.height / 2, this.gutter - 12);
      if (row.kind === "queue") this.queue(row.queue, top + 2, row.height - 4);
      else for (const slices of row.layers) this.slices(slices, top + 1, row.height - 2);
    }
  }

  /** Shades what a timeline does not cover, where an empty row would pass for an idle one. */
  beyond(span) {
    if (!span) return;
    for (const [left, right] of [
      [this.gutter, this.x(span.start)],
      [this.x(span.end), this.width],
    ]) {
      this.use("sunken");
      this.context.fillRect(left, 0, right - left, this.height);
      this.use("muted");
      if (right - left > 90) this.text("Outside the predicted steps", left + 10, 14, right - left - 14);
    }
  }

  outline({ slices, index }, top, height) {
    const [start, end] = [slices.starts[index], slices.starts[index] + slices.durations[index]];
    if (end < this.from || start > this.to) return;
    const [left, width] = [this.x(start), Math.max(2, this.x(end) - this.x(start))];
    Object.assign(this.context, { globalAlpha: 1, strokeStyle: this.colour("selected"), lineWidth: 2 });
    this.context.strokeRect(Math.round(left) - 1, top, Math.round(width) + 2, height);
  }

  heading({ label, note }, top) {
    this.use("border");
    this.context.fillRect(0, top + 3, this.width, 1);
    this.use("text");
    this.font(600);
    this.text(label, 0, top + 15, this.width);
    const after = Math.max(this.gutter, this.context.measureText(label).width + 10);
    this.font(400);
    this.use("muted");
    if (note) this.text(note, after, top + 15, this.width - after);
  }

  /** Tints the whole height wherever the chosen finding leaves the GPU idle, or holds the host. */
  bands(rows, chosen) {
    const layers = rows.flatMap((row) => row.layers ?? []).filter((slices) => chosen?.has(slices.finding));
    for (const slices of layers) {
      const strip = new Strip(this.context, this.colour(slices.style), 0, this.height);
      slices.visit(this.from, this.to, this.pixel, (start, end, density) =>
        strip.add(this.x(start), this.x(end), 0.1 * shade(density)),
      );
      strip.flush();
    }
  }

  slices(slices, top, height) {
    const labelled = [];
    // However short a sync is, it must not fade away.
    const faintest = slices.style === "wait" ? 1 : slices.style.startsWith("idle") ? 0.08 : 0.3;
    const strip = new Strip(this.context, this.colour(slices.style), top, height);
    slices.visit(this.from, this.to, this.pixel, (start, end, density, index) => {
      const [left, width] = [this.x(start), this.x(end) - this.x(start)];
      const drawn = width > 4 ? width - 1 : Math.max(width, faintest === 1 ? 2 : 1);
      strip.add(left, left + drawn, faintest + (1 - faintest) * shade(density));
      if (width > 44 && index >= 0) labelled.push([briefName(slices.nameOf(index)), left, width]);
    });
    strip.flush();
    this.use(PALE_STYLES.has(slices.style) ? "text" : "on-colour");
    for (const [name, left, width] of labelled) this.text(name, left + 5, top + height / 2 + 0.5, width - 10);
  }

  queue({ times, depths, peak }, top, height) {
    this.use("queue");
    const outline = new Path2D(`M${this.gutter} ${top + height}`);
    let index = firstAbove(times, this.from);
    let level = 0;
    for (let x = this.gutter; x < this.width; x++) {
      let deepest = depths[index - 1] ?? 0;
      const end = this.from + (x + 1 - this.gutter) * this.pixel;
      for (; times[index] <= end; index++) deepest = Math.max(deepest, depths[index]);
      const filled = Math.ceil((height * deepest) / peak);
      if (filled === level) continue;
      for (const y of [level, filled]) outline.lineTo(x, top + height - y);
      level = filled;
    }
    for (const y of [level, 0]) outline.lineTo(this.width, top + height - y);
    this.context.fill(outline);
  }
}
