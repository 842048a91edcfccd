// The top of a report: the verdict, and the step time now and after the fixes.
import { bar, chip, el, prose } from "../common/dom.js";
import { plural } from "../common/words.js";

function gainPanel({ figure, caption, tone, bars = [], hint }) {
  const row = ({ label, share, text, tone: colour }) => [el("span", label), bar([{ share, colour }]), el("b", text)];
  return el(
    ".gain",
    el("p.headline", el("strong", { class: tone }, figure), el("span", caption)),
    bars.length > 0 && el(".step-bars", bars.map(row)),
    el("p.hint", hint),
  );
}

export function notes(messages, open) {
  const items = messages.map((message) => el("li", prose(message)));
  return (
    items.length > 0 && el("details.notes", { open }, el("summary", plural(items.length, "note")), el("ul", items))
  );
}

export function factList(facts) {
  const items = facts.map(([name, value]) => el("div", el("dt", name), el("dd", value)));
  return el("dl.facts", items);
}

/** `heading` is the sentence's tag: a rank leaves the first heading to its job. */
export function summaryCard({ badge, sentence, facts, gain, doubts, notes: messages, notes_open }, heading = "h1") {
  return el(
    "section.card.summary",
    { "aria-label": "Verdict" },
    el(
      ".verdict",
      el(`${heading}.sentence`, prose(sentence)),
      el(".row.fact-row", chip(badge), factList(facts)),
      doubts && el("p.hint", doubts),
      notes(messages, notes_open),
    ),
    gain && gainPanel(gain),
  );
}
