// The entry of the page on what `bench` or `fix` found.
import { card, el, fill, prose } from "../common/dom.js";
import { mountFrame } from "../common/frame.js";
import { unpack } from "../common/packed.js";
import { diffView, patchButtons } from "../common/patch.js";
import { sectionCard } from "../common/sections.js";

function verdict({ sentence, tone, detail }, index) {
  const heading = el(index ? "h2.sentence" : "h1.sentence", el("span", { class: tone }, sentence));
  return el("div", heading, detail && el("p", prose(detail)));
}

function patchCard({ title, hint, patch, file }) {
  return card(title, hint && prose(hint), el(".edit", patchButtons(patch, file), diffView(patch)));
}

const frame = mountFrame();
const { name, verdicts, notes = [], parts } = await unpack("result");
frame.name(name);
const remarks = notes.map((note) => el("p.hint", prose(note)));
fill(
  frame.main,
  el("section.card.summary", { "aria-label": "Verdict" }, el(".verdict", verdicts.map(verdict), remarks)),
  parts.map((part) => (part.patch ? patchCard(part) : sectionCard(part))),
);
