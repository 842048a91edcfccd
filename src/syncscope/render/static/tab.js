// The entry of the TensorBoard tab, which calls `render`.
import { fetchReady, pause, progressIn, remoteSource } from "./api.js";
import { showComparison } from "./compare.js";
import { card, el, fill, problem, select } from "./dom.js";
import { setTheme } from "./frame.js";
import { showReport } from "./report.js";

const REFRESH_MS = 2000;

function followTensorBoard() {
  const { body } = parent.document;
  const follow = () => setTheme(body.classList.contains("dark-mode") ? "dark" : "light");
  new MutationObserver(follow).observe(body, { attributeFilter: ["class"] });
  follow();
}

function workerName(worker) {
  return worker ?? "All workers, as one job";
}

class Tab {
  constructor() {
    [this.controls, this.main] = [el(".row.wraps"), el("main")];
    this.wanted = {};
    this.baseline = "";
    fill(document.body, el("header.top", this.controls), this.main);
  }

  /** Keeps what is wanted where it exists, and else takes the first. */
  show(choices = this.choices) {
    this.choices = choices;
    let fitting = choices;
    const focused = document.activeElement?.ariaLabel;
    const fields = [
      ["run", "Run", String],
      ["worker", "Worker", workerName],
      ["cycle", "Cycle", String],
    ];
    const boxes = fields.map(([field, label, spell]) => {
      const values = [...new Set(fitting.map((choice) => choice[field]))];
      if (!values.includes(this.wanted[field])) this.wanted[field] = values[0];
      fitting = fitting.filter((choice) => choice[field] === this.wanted[field]);
      return select(
        label,
        values.map((value) => [value, spell(value)]),
        this.wanted[field],
        (value) => {
          this.wanted[field] = value;
          this.show();
        },
      );
    });
    const [chosen] = fitting;
    fill(this.controls, chosen && [boxes, this.baselineBox(chosen)]);
    [...this.controls.querySelectorAll("select")].find((box) => box.ariaLabel === focused)?.focus();
    this.open(chosen);
  }

  baselineBox(chosen) {
    const others = this.choices.filter((choice) => choice.key && choice !== chosen);
    if (!others.some(({ key }) => key === this.baseline)) this.baseline = "";
    const options = others.map(({ key, run, worker, cycle }) => [key, `${run} · ${workerName(worker)} · ${cycle}`]);
    const onchange = (key) => {
      this.baseline = key;
      this.show();
    };
    return others.length > 0 && select("Compare with", [["", "Nothing"], ...options], this.baseline, onchange);
  }

  async open(chosen) {
    const showing = `${chosen?.key} ${this.baseline}`;
    if (showing === this.showing) return;
    this.showing = showing;
    const page = el(".stack-of-cards"); // A late answer then lands in a node that has left the page.
    fill(this.main, page);
    const root = `internal/traces/${chosen?.key}`;
    try {
      if (!chosen) {
        const handler = el("code", "on_trace_ready=torch.profiler.tensorboard_trace_handler(LOGDIR)");
        fill(page, card("No traces yet", ["Profile with ", handler, ", and they appear here."]));
      } else if (!chosen.key) {
        fill(page, card("This trace is still being written", "It opens as soon as it is whole."));
      } else if (this.baseline) {
        const before = `internal/traces/${this.baseline}`;
        const comparison = await fetchReady(`${before}/compare/${chosen.key}`, progressIn(page));
        showComparison(page, comparison, [before, root].map(remoteSource));
      } else {
        showReport(page, await fetchReady(root, progressIn(page)), remoteSource(root));
      }
    } catch (error) {
      fill(page, problem(error.message));
    }
  }
}

export async function render() {
  await new Promise((onload) =>
    document.head.append(el("link", { rel: "stylesheet", href: "internal/app.css", onload })),
  );
  followTensorBoard();
  const tab = new Tab();
  for (;;) {
    if (!tab.choices || (!document.hidden && innerWidth > 0)) {
      // While TensorBoard restarts, the page stays as it is.
      const choices = await fetchReady("internal/choices").catch(() => tab.choices);
      if (JSON.stringify(choices) !== JSON.stringify(tab.choices)) tab.show(choices);
    }
    await pause(REFRESH_MS);
  }
}
