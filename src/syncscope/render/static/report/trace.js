// One trace's findings, timeline and graph, kept in step with each other.
import { toAddress } from "../common/address.js";
import { button, card, el, fill, problem, prose } from "../common/dom.js";
import { sectionCard } from "../common/sections.js";
import { Timeline } from "../timeline/timeline.js";
import { Combiner } from "./combined-gain.js";
import { FindingList, planCard } from "./findings.js";
import { graphCard } from "./graph.js";
import { idleCard } from "./idle.js";
import { memoryCard } from "./memory.js";
import { stepChart } from "./step-chart.js";

const TICKED = "ticked"; // In the address
const TIMELINE_HINT = "The host launches work and runs ahead of the GPU. When it has to wait, the GPU goes idle.";
const NO_VIEW = "This file holds the timelines of a few traces only. `syncscope serve` shows all of them.";

function grid(parts) {
  const cards = parts.map((part) => (part.points ? memoryCard(part) : sectionCard(part)));
  return el(".pair", cards);
}

export class Explorer {
  constructor(trace, index, source, patches) {
    Object.assign(this, { trace, index, source });
    this.stage = el("div");
    this.timelineCard = card("Timeline", trace.has_gpu_work && TIMELINE_HINT, this.stage);
    this.graph = el("div");
    this.list = new FindingList(trace.entries, {
      patches,
      onchoose: (id) => this.pick(id),
      ontick: () => {
        this.list.keepTicks(TICKED);
        this.combiner.update();
      },
      action: ({ id, in_trace }) =>
        in_trace && button("Show on the timeline", () => this.reveal(this.view?.findings[id]?.window)),
    });
    const ask = source.whatIf && ((ids) => source.whatIf(index, ids));
    this.combiner = new Combiner(this.list, trace, ask, (...shown) => this.timeline?.showBelow(...shown));
  }

  get cards() {
    const { trace } = this;
    const onplan = ({ ticks, entries }) => {
      this.list.tick(ticks);
      this.list.keepTicks(TICKED);
      this.pick(entries[0]);
    };
    const onstep = ({ start_ms, ms }) => this.reveal({ start: start_ms * 1e6, end: (start_ms + ms) * 1e6 });
    const onfinding = (id) => {
      this.pick(id);
      this.list.rows.get(this.list.chosen.id).opener.focus();
      this.list.node.scrollIntoView({ block: "nearest" });
    };
    return [
      trace.entries.length > 0 && el("section.card", { "aria-label": "Findings" }, this.list.node),
      planCard(trace, onplan),
      trace.advice.map((each) => sectionCard(each)),
      trace.run &&
        stepChart(trace.run, { entryOf: this.list.entryOf, onfinding, onwindow: (window) => this.reveal(window) }),
      this.timelineCard,
      this.graph,
      grid(trace.breakdown),
      idleCard(trace.idle, { onstep }),
      grid(trace.evidence),
    ];
  }

  start(wanted) {
    const { entries, plan } = this.trace;
    const first = this.list.entryOf.has(wanted) ? wanted : entries[0]?.id;
    const paysTogether = first !== wanted && plan[0]?.entries.length > 1 && plan[0].entries.includes(first);
    if (!this.list.restoreTicks(TICKED) && paysTogether) this.list.tick(plan[0].ticks);
    if (first) this.choose(first);
    this.load();
  }

  async load() {
    fill(this.stage, el("p.hint", "Loading the timeline…"));
    try {
      this.view = await this.source.view(this.index);
    } catch (error) {
      return fill(
        this.stage,
        problem(error.message, error.cause === "server" && button("Try again", () => this.load())),
      );
    }
    if (this.view) {
      const titles = Object.fromEntries([...this.list.entryOf].map(([id, { title }]) => [id, title]));
      this.combiner.learn(this.view.predictions);
      this.timeline = new Timeline(this.view.timeline, titles, { onchoose: (id) => this.pick(id, false) });
      this.timeline.caption(this.trace.recorded);
      this.timeline.jump(this.view.window);
    }
    fill(this.stage, this.timeline?.node ?? el("p.hint", prose(NO_VIEW)));
    if (this.list.chosen) this.choose(this.list.chosen.id);
  }

  /** The reader's own choice goes into the address. */
  pick(id, jump = true) {
    if (!this.list.entryOf.has(id)) return;
    toAddress({ finding: id });
    if (this.list.ticks.size) this.list.keepTicks(TICKED);
    this.choose(id, jump);
  }

  choose(id, jump = true) {
    this.list.choose(id);
    const { chosen } = this.list;
    const shown = this.view?.findings[chosen.id];
    this.timeline?.choose(new Set(chosen.findings));
    if (jump && shown?.window) this.timeline.jump(shown.window);
    fill(this.graph, shown?.graph && graphCard(shown.graph));
    if (this.view !== undefined) this.combiner.update();
  }

  reveal(window) {
    if (window) this.timeline?.jump(window);
    this.timeline?.stage.focus({ preventScroll: true });
    this.timelineCard.scrollIntoView({ block: "nearest" });
  }
}
