// What the mouse and a finger do on a timeline.
import { fill } from "../common/dom.js";

const TAP_PIXELS = 6;

function hover(timeline, event) {
  const { tip, stage } = timeline;
  const found = timeline.hit(event);
  tip.hidden = !found;
  stage.classList.toggle("pointing", Boolean(found?.slices?.finding));
  if (!found) return;
  fill(tip, timeline.describe(found, timeline.locate(event).time));
  const { left, top, width } = stage.getBoundingClientRect();
  const x = Math.max(0, Math.min(event.clientX - left + 12, width - tip.offsetWidth));
  tip.style.translate = `${x}px ${event.clientY - top + 16}px`;
}

function roll(timeline, event) {
  const { time, pixel } = timeline.locate(event);
  const sideways = event.shiftKey
    ? event.deltaX + event.deltaY
    : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
  if (event.ctrlKey || event.metaKey) timeline.zoom(Math.exp(Math.max(-60, Math.min(60, event.deltaY)) / 150), time);
  else if (sideways) timeline.move(sideways * pixel);
  else return; // The plain wheel scrolls the page.
  event.preventDefault();
}

function tap(timeline, event) {
  const found = timeline.hit(event);
  timeline.select(found?.slices ? found : null);
  if (found?.slices?.finding) timeline.onchoose?.(found.slices.finding);
}

export function listenToPointer(timeline) {
  const on = (name, handler) => timeline.stage.addEventListener(name, handler, { passive: false });
  let drag = null;
  on("wheel", (event) => roll(timeline, event));
  on("dblclick", (event) => timeline.zoom(1 / 3, timeline.locate(event).time));
  on("pointerleave", () => (timeline.tip.hidden = true));
  on("pointercancel", () => (drag = null));
  on("pointerdown", (event) => {
    if (event.button !== 0 || event.target.tagName !== "CANVAS") return;
    drag = { x: event.clientX, travelled: 0 };
    event.target.setPointerCapture(event.pointerId);
  });
  on("pointermove", (event) => {
    if (!drag) return hover(timeline, event);
    timeline.move((drag.x - event.clientX) * timeline.locate(event).pixel);
    drag = { x: event.clientX, travelled: drag.travelled + Math.abs(drag.x - event.clientX) };
  });
  on("pointerup", (event) => {
    if (drag?.travelled < TAP_PIXELS) tap(timeline, event);
    drag = null;
  });
}
