// A whole report. `source` gives each trace's view and, where a server stands behind it, what-ifs and downloads.
import { idleCard, tableCards } from "./breakdown.js";
import { Combiner, reportedPredictions } from "./combining.js";
import { button, card, el, fill, problem, select } from "./dom.js";
import { FindingList, planCard } from "./findings.js";
import { graphCard } from "./graph.js";
import { jobCards } from "./job.js";
import { summary, traceFacts } from "./summary.js";
import { Timeline } from "./timeline.js";
import { baseName, duration } from "./words.js";

const TIMELINE_HINT = "The host hands work to the GPU and runs ahead. Where it has to wait, the GPU runs dry.";

/** One trace's findings, timeline and graph, kept in step with each other. */
class Explorer {
  constructor(trace, index, source) {
    Object.assign(this, { trace, index, source });
    this.stage = el("div", el("p.hint", "Loading the timeline…"));
    this.timelineCard = card("Timeline", trace.gpu_busy_ms > 0 && TIMELINE_HINT, this.stage);
    this.graph = el("div");
    this.list = new FindingList(trace.findings, {
      onchoose: (id) => this.choose(id),
      ontick: () => this.combiner.update(),
      actions: () =>
        button("Show on the timeline", () => this.reveal(this.view?.findings[this.list.chosen.id]?.window)),
    });
    const ask = source.whatIf && ((ids) => source.whatIf(index, ids));
    this.combiner = new Combiner(this.list, ask, (...result) => this.showPrediction(...result));
    this.combiner.learn(reportedPredictions(trace));
  }

  get cards() {
    const { trace } = this;
    const onplan = (ids, first) => {
      this.list.tick(ids);
      this.choose(first);
    };
    const onstep = ({ start_ms, duration_ms }) =>
      this.reveal({ start: start_ms * 1e6, end: (start_ms + duration_ms) * 1e6 });
    return [
      planCard(trace, onplan),
      trace.findings.length > 0 &&
        card(
          "Findings",
          trace.findings.length > 1 && `${trace.findings.length} in all, largest gain first.`,
          this.list.node,
        ),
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
      return fill(
        this.stage,
        el("p.hint", "This file holds the timelines of a few ranks only. Analyze this rank alone to see its own."),
      );
    }
    this.combiner.learn(this.view.predictions);
    this.timeline = new Timeline(this.view.timeline, findings, { onchoose: (id) => this.choose(id, false) });
    const { recorded_step_ms } = this.trace;
    if (recorded_step_ms != null)
      this.timeline.caption(`with the profiler attached: ${duration(recorded_step_ms)} a step`);
    fill(this.stage, this.timeline.node);
    this.timeline.jump(this.view.window);
    if (first) this.choose(this.list.chosen.id);
  }

  choose(id, jump = true) {
    this.list.choose(id);
    const shown = this.view?.findings[id];
    this.timeline?.choose(id);
    if (jump && shown?.window) this.timeline.jump(shown.window);
    fill(this.graph, shown?.graph && graphCard(shown.graph));
    if (this.timeline) this.combiner.update();
  }

  reveal(window) {
    if (window) this.timeline?.jump(window);
    this.timeline?.stage.focus({ preventScroll: true });
    this.timelineCard.scrollIntoView({ block: "nearest" });
  }

  showPrediction(prediction, fixes) {
    const steps = prediction && `${duration(prediction.step_ms)} a step instead of ${duration(this.trace.step_ms)}`;
    this.timeline?.showBelow(prediction?.timeline, `with ${fixes} fixed and no profiler: ${steps}`);
  }
}

function downloads(source, index) {
  const status = el("span.hint", { role: "status" });
  const link = (label, product) => {
    const onclick = () => {
      fill(status, "Preparing the file…");
      source.download(product).then(
        () => fill(status),
        (error) => fill(status, error.message),
      );
    };
    return button(label, onclick, { class: "link" });
  };
  return el(
    "footer.row",
    link("Save as one HTML file", "html"),
    link("Export for Perfetto", `perfetto/${index}`),
    status,
  );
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
    const top = summary(trace, traceFacts(trace), warnings, Boolean(report.job));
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
  const caveat =
    report.job && el("p.hint", "Gains from here on ignore the other ranks. Those above count for the job.");
  fill(
    choice,
    el("div", el("h2", report.job ? "One rank on its own" : `${report.traces.length} traces`), caveat),
    picker,
  );
  fill(main, report.job && jobCards(report, source, onrank), !alone && choice, section);
  open(first_trace);
}
