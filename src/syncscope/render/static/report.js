// A whole report. `source` gives each trace's view and, where a server stands behind it, what-ifs and downloads.
import { idleCard, tableCards } from "./breakdown.js";
import { button, card, el, fill, problem, select } from "./dom.js";
import { FindingList, planCard } from "./findings.js";
import { graphCard } from "./graph.js";
import { jobCards } from "./job.js";
import { summary, traceFacts } from "./summary.js";
import { Timeline } from "./timeline.js";
import { baseName, duration, pays, plural, speedup } from "./words.js";

const TIMELINE_HINT = "The host hands work to the GPU and runs ahead. Where it has to wait, the GPU runs dry.";

function keyOf(ids) {
  return JSON.stringify([...ids].sort());
}

/** One trace's findings, timeline and graph, kept in step with each other. */
class Explorer {
  constructor(trace, index, source) {
    Object.assign(this, { trace, index, source });
    this.known = new Map();
    this.stage = el("div", el("p.hint", "Loading the timeline…"));
    this.timelineCard = card("Timeline", trace.gpu_busy_ms > 0 && TIMELINE_HINT, this.stage);
    this.graph = el("div");
    this.list = new FindingList(trace.findings, {
      onchoose: (id) => this.choose(id),
      ontick: () => this.predict(),
      actions: () => button("Show on the timeline", () => this.reveal(this.view?.findings[this.chosen]?.window)),
    });
  }

  get cards() {
    const { trace } = this;
    const onplan = (ids, first) => {
      this.list.tick(ids);
      this.choose(first);
    };
    const onstep = ({ start_ms, duration_ms }) => this.reveal({ start: start_ms * 1e6, end: (start_ms + duration_ms) * 1e6 });
    return [
      planCard(trace, onplan),
      trace.findings.length > 0 && card("Findings", "Largest gain first.", this.list.node),
      this.timelineCard,
      this.graph,
      idleCard(trace, { onstep }),
      tableCards(trace),
    ];
  }

  async start(wanted) {
    const { findings, plan } = this.trace;
    const first = findings.find(({ id }) => id === wanted)?.id ?? plan[0]?.findings[0] ?? findings[0]?.id;
    if (!wanted && plan[0]?.findings.length > 1) this.list.tick(plan[0].findings);
    if (first) this.choose(first);
    try {
      this.view = await this.source.view(this.index);
    } catch (error) {
      return fill(this.stage, problem(error.message));
    }
    if (!this.view) {
      return fill(this.stage, el("p.hint", "This file holds the timelines of a few ranks only. Analyze this rank alone to see its own."));
    }
    for (const prediction of this.view.predictions) this.known.set(keyOf(prediction.findings), prediction);
    this.timeline = new Timeline(this.view.timeline, findings, { onchoose: (id) => this.choose(id, false) });
    fill(this.stage, this.timeline.node);
    this.timeline.jump(this.view.window);
    if (this.chosen) this.choose(this.chosen);
  }

  choose(id, jump = true) {
    this.chosen = id;
    this.list.choose(id);
    const shown = this.view?.findings[id];
    this.timeline?.choose(id);
    if (jump && shown?.window) this.timeline.jump(shown.window);
    fill(this.graph, shown?.graph && graphCard(shown.graph));
    if (this.timeline) this.predict();
  }

  reveal(window) {
    if (window) this.timeline?.jump(window);
    this.timeline?.stage.focus({ preventScroll: true });
    this.timelineCard.scrollIntoView({ block: "nearest" });
  }

  /** The prediction is for what is ticked, and with nothing ticked for the chosen finding. */
  async predict() {
    const { ticked, combined } = this.list;
    const ids = ticked.length ? ticked : [this.chosen];
    const key = (this.asked = keyOf(ids));
    const tell = (...text) => fill(combined, ticked.length ? text : el("span.hint", "Tick findings to see their combined gain."));
    const predictable = this.list.rows.get(ids[0]).finding.predicted_speedup != null;
    if (predictable && !this.known.has(key) && this.source.whatIf) {
      tell(el("span.hint", "Replaying the trace…"));
      this.timeline?.predict(null);
      try {
        this.known.set(key, await this.source.whatIf(this.index, ids));
      } catch (error) {
        return key === this.asked && fill(combined, el("span.bad", error.message));
      }
      if (key !== this.asked) return;
    }
    const prediction = this.known.get(key);
    if (!prediction) {
      const advice = ["This file holds each fix alone and the plan's steps. For other sets, use ", el("code", "syncscope serve"), "."];
      tell(el("span.hint", advice));
      return this.timeline?.predict(null);
    }
    const fixes = ids.length > 1 ? `${plural(ids.length, "ticked finding")} fixed` : `the ${ticked.length ? "ticked" : "chosen"} finding fixed`;
    const gain = el(pays(prediction.speedup) ? "b.good" : "b", speedup(prediction.speedup));
    tell(gain, ` with ${fixes}: ${duration(prediction.step_ms)} a step`);
    this.timeline?.predict(prediction.timeline, `with ${fixes}: ${speedup(prediction.speedup)}. Drawn without the profiler's overhead.`);
  }
}

function downloads(source, index) {
  const status = el("span.hint", { role: "status" });
  const link = (label, product) => {
    const onclick = () => {
      fill(status, "Preparing the file…");
      source.download(product).then(() => fill(status), (error) => fill(status, error.message));
    };
    return button(label, onclick, { class: "link" });
  };
  return el("footer.row", link("Save as one HTML file", "html"), link("Export for Perfetto", `perfetto/${index}`), status);
}

export function showReport(main, { report, first_trace }, source) {
  const alone = report.traces.length === 1 && !report.job;
  const [choice, section] = [el(".row.trace-choice"), el(".stack-of-cards")];
  const names = report.traces.map((trace, index) => {
    const rank = report.job?.ranks.find((candidate) => candidate.trace === index)?.rank ?? trace.rank;
    return [index, rank == null ? baseName(trace.path) : `Rank ${rank}: ${baseName(trace.path)}`];
  });

  const open = (index, finding) => {
    const trace = report.traces[index];
    const warnings = [...(report.job ? [] : report.warnings), ...trace.warnings];
    const explorer = new Explorer(trace, index, source);
    const top = summary(trace, traceFacts(trace), warnings, report.job ? "h2" : "h1");
    fill(section, top, explorer.cards, source.download && downloads(source, index));
    explorer.start(finding);
  };
  const picker = select("Trace", names, first_trace, open);
  const onrank = (index, finding) => {
    picker.control.selectedIndex = index;
    picker.control.focus({ preventScroll: true });
    open(index, finding);
    choice.scrollIntoView();
  };
  fill(choice, el("h2", report.job ? "One rank on its own" : `${report.traces.length} traces`), picker);
  fill(main, report.job && jobCards(report, onrank), !alone && choice, section);
  open(first_trace);
}
