// The findings and the fix plan, in the order in which they come.
import { fromAddress, toAddress } from "../common/address.js";
import { button, card, chip, el, fill, inPortions, prose } from "../common/dom.js";
import { editBlocks, tickedPatch } from "./edits.js";

const MOST_NAMED = 4;

export function findingName({ number, title, short_place }) {
  return el("span.finding-name", el("span", number && `${number}. `, prose(title)), el("small", short_place));
}

export function planCard({ plan, entries }, onstep) {
  if (!plan.length) return null;
  const byId = new Map(entries.map((entry) => [entry.id, entry]));
  const item = (step, index) => {
    const named = step.entries.slice(0, MOST_NAMED).map((id) => findingName(byId.get(id)));
    const more = step.entries.length - MOST_NAMED;
    const remarks = [step.note, step.limit].map((text) => text && el("span.hint", prose(text)));
    const content = [
      el("span.ordinal", index ? "Then" : "First"),
      el("span.fixes", named, more > 0 && `and ${more} more`, remarks),
      el("span.outcome", step.outcome),
      chip(step.chip),
    ];
    const opener = button(content, () => onstep(step));
    return el("li", opener);
  };
  const hint = plan.length > 1 && "Each gain includes the fixes before it.";
  return card("Fix plan", hint, el("ol.plan", plan.map(item)));
}

function placeBlock({ where, source, beneath, remark }) {
  return el(
    ".source",
    el("p", where),
    source && el("pre", source),
    beneath && el("p.beneath", `in ${beneath}`),
    remark && el("p.remark", prose(remark)),
  );
}

function entryDetail({ title, owner, facts, place, places, places_label, explanation, stack }, edits, action) {
  const parts = explanation.map(([name, text]) => [el("dt", name), el("dd", prose(text))]);
  const frames = stack.map(([where, name]) => el("li", `${where} `, el("b", name)));
  return [
    el("header.row", el("h3", prose(title)), chip(owner)),
    place && placeBlock(place),
    el("dl.explanation", parts),
    edits,
    el("p.hint", facts),
    places.length > 0 && el("details.places", el("summary", places_label), places.map(placeBlock)),
    frames.length > 0 && el("details.stack", el("summary", "Python stack"), el("ol", frames)),
    action && el(".row", action),
  ];
}

/** A list of entries beside the chosen one. An entry stands for one finding or several, and has the first one's id. */
export class FindingList {
  constructor(entries, { patches, onchoose, ontick, action }) {
    Object.assign(this, { entries, patches, onchoose, ontick, action, rows: new Map(), ticks: new Set() });
    this.entryOf = new Map(entries.flatMap((entry) => entry.findings.map((id) => [id, entry])));
    this.combines = entries.filter((entry) => entry.can_tick).length > 1;
    this.list = el("ul.finding-list", { onkeydown: (event) => this.press(event) });
    this.more = inPortions(this.list, entries, (entry) => this.row(entry));
    this.combined = el("p.combined", { role: "status", hidden: !this.combines });
    this.patch = el(".ticked-patch", { hidden: !this.combines || !patches }, tickedPatch(patches, []));
    this.detail = el("article.finding-detail");
    this.node = el(".findings", el(".finding-side", this.list, this.more, this.combined, this.patch), this.detail);
  }

  row(entry) {
    const onchange = () => {
      if (!this.ticks.delete(entry.id)) this.ticks.add(entry.id);
      fill(this.patch, tickedPatch(this.patches, this.ticked));
      this.ontick();
    };
    const box = el("input", {
      type: "checkbox",
      "aria-label": `Fix: ${entry.title}, ${entry.short_place}`,
      checked: this.ticks.has(entry.id),
      disabled: !entry.can_tick,
      hidden: !this.combines,
      onchange,
    });
    const opener = button([findingName(entry), chip(entry.chip)], () => this.onchoose(entry.id));
    const node = el(entry.harmless ? "li.harmless" : "li", box, opener);
    this.rows.set(entry.id, { box, opener, node });
    return node;
  }

  get ticked() {
    return [...this.ticks].map((id) => this.entryOf.get(id));
  }

  tick(ids) {
    this.ticks = new Set(ids);
    for (const [id, row] of this.rows) row.box.checked = this.ticks.has(id);
    fill(this.patch, tickedPatch(this.patches, this.ticked));
  }

  /** "none" tells a reader who took all ticks off from one who has not touched them. */
  keepTicks(name) {
    toAddress({ [name]: [...this.ticks].join(".") || "none" });
  }

  /** Whether the address says what is ticked. */
  restoreTicks(name) {
    const ids = fromAddress(name)?.split(".");
    if (ids) this.tick(ids.filter((id) => this.entryOf.get(id)?.id === id && this.entryOf.get(id).can_tick));
    return Boolean(ids);
  }

  /** Takes the id of any of an entry's findings. */
  choose(id) {
    const chosen = (this.chosen = this.entryOf.get(id));
    this.more.reach(this.entries.indexOf(chosen) + 1); // One further, for the arrow key
    for (const [other, row] of this.rows) row.opener.setAttribute("aria-current", other === chosen.id);
    fill(this.detail, entryDetail(chosen, editBlocks(this.patches, chosen), this.action(chosen)));
    const { node } = this.rows.get(chosen.id);
    const [top, bottom] = [node.offsetTop, node.offsetTop + node.offsetHeight - this.list.clientHeight];
    this.list.scrollTop = Math.min(top, Math.max(bottom, this.list.scrollTop));
  }

  press(event) {
    const row = event.target.closest("li");
    const sibling = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
    const ticks = event.key === " " && event.target.tagName === "BUTTON" && this.combines;
    if (sibling || ticks) event.preventDefault();
    if (ticks) row.querySelector("input").click();
    sibling?.querySelector("button").focus();
    sibling?.querySelector("button").click();
  }
}
