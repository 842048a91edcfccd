// The findings and the fix plan, in the order in which they come.
import { button, card, chip, el, fill, inPortions, prose } from "./dom.js";

const MOST_NAMED = 4;

export function findingName({ title, short_place }) {
  return el("span.finding-name", el("span", prose(title)), el("small", short_place));
}

export function planCard({ plan, findings }, onstep) {
  if (plan.length < 2 && !plan[0]?.note) return null;
  const byId = new Map(findings.map((finding) => [finding.id, finding]));
  const item = (step, index) => {
    const named = step.findings.slice(0, MOST_NAMED).map((id) => findingName(byId.get(id)));
    const more = step.findings.length - MOST_NAMED;
    const content = [
      el("span.ordinal", `${index + 1}`),
      el("span.fixes", named, more > 0 && `and ${more} more`, step.note && el("span.hint", step.note)),
      el("span.outcome", step.outcome),
      chip(step.chip),
    ];
    const opener = button(content, () => onstep(step));
    return el("li", opener);
  };
  const hint = plan.length > 1 && "Fix in this order. Each gain includes the fixes before it.";
  return card("Fix plan", hint, el("ol.plan", plan.map(item)));
}

function findingDetail({ title, facts, place, source, explanation, stack }, action) {
  const code = source && el("pre", el("span.line", `${source.line}`), source.text);
  const parts = explanation.map(([name, text]) => [el("dt", name), el("dd", prose(text))]);
  const frames = stack.map(([where, name]) => el("li", `${where} `, el("b", name)));
  return [
    el("h3", prose(title)),
    place && el(".source", el("p", place), code),
    el("dl.explanation", parts),
    el("p.hint", facts),
    frames.length > 0 && el("details.stack", el("summary", "Python stack"), el("ol", frames)),
    action && el(".row", action),
  ];
}

/** A list of findings beside the chosen one. */
export class FindingList {
  constructor(findings, { onchoose, ontick, action }) {
    Object.assign(this, { findings, onchoose, ontick, action, rows: new Map(), ticks: new Set() });
    this.combines = findings.filter((finding) => finding.can_tick).length > 1;
    this.list = el("ul.finding-list", { onkeydown: (event) => this.press(event) });
    this.more = inPortions(this.list, findings, (finding) => this.row(finding));
    this.combined = el("p.combined", { role: "status", hidden: !this.combines });
    this.detail = el("article.finding-detail");
    this.node = el(".findings", el(".finding-side", this.list, this.more, this.combined), this.detail);
  }

  row(finding) {
    const onchange = () => {
      if (!this.ticks.delete(finding.id)) this.ticks.add(finding.id);
      this.ontick();
    };
    const box = el("input", {
      type: "checkbox",
      "aria-label": `Fix: ${finding.title}, ${finding.place}`,
      checked: this.ticks.has(finding.id),
      disabled: !finding.can_tick,
      hidden: !this.combines,
      onchange,
    });
    const opener = button([findingName(finding), chip(finding.chip)], () => this.onchoose(finding.id));
    const node = el(finding.harmless ? "li.harmless" : "li", box, opener);
    this.rows.set(finding.id, { box, opener, node });
    return node;
  }

  has(id) {
    return this.findings.some((finding) => finding.id === id);
  }

  get ticked() {
    return [...this.ticks];
  }

  tick(ids) {
    this.ticks = new Set(ids);
    for (const [id, row] of this.rows) row.box.checked = this.ticks.has(id);
  }

  choose(id) {
    const index = this.findings.findIndex((finding) => finding.id === id);
    this.more.reach(index + 1); // One further, for the arrow key
    this.chosen = this.findings[index];
    for (const [other, row] of this.rows) row.opener.setAttribute("aria-current", other === id);
    fill(this.detail, findingDetail(this.chosen, this.action(this.chosen)));
    const { node } = this.rows.get(id);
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
