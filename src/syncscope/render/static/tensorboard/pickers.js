// The pickers at the top of the TensorBoard tab. They change in place, so that an open one stays open.
import { el, select } from "../common/dom.js";
import { choiceId, choiceName } from "./choices.js";

function options(choices, value, label = value) {
  return [...new Map(choices.map((choice) => [value(choice), label(choice)]))];
}

export class Pickers {
  /** `onpick` gets the choice to show, and the one to compare it with or null. */
  constructor(onpick) {
    const withId = (id) => this.choices.find((choice) => choiceId(choice) === id);
    // To choose what is already the other side is to swap the two.
    const isBaseline = (choice) => this.baseline && choiceId(choice) === choiceId(this.baseline);
    const show = (choice) => onpick(choice, isBaseline(choice) ? this.chosen : this.baseline);
    this.run = select("Run", [], "", (run) => show(this.choices.find((choice) => choice.run === run)));
    this.launch = select("Launch", [], "", (launch) => show(this.inRun.find((choice) => choice.launch === launch)));
    this.worker = select("Worker", [], "", (worker) => show(this.ofWorker(worker)));
    this.cycle = select("Cycle", [], "", (id) => show(withId(id)));
    this.before = select("Compare with (as before)", [], "", (id) => onpick(this.chosen, withId(id) ?? null));
    this.node = el(".row.wraps", { hidden: true }, this.run, this.launch, this.worker, this.cycle, this.before);
  }

  get inRun() {
    return this.choices.filter(({ run }) => run === this.chosen.run);
  }

  get inLaunch() {
    return this.inRun.filter(({ launch }) => launch === this.chosen.launch);
  }

  /** In the cycle that is shown, if the worker has a part in it. */
  ofWorker(wanted) {
    const job = this.inLaunch.find(({ worker, files }) => !worker && files.includes(this.chosen.files[0]));
    const own = this.inLaunch.filter(({ worker }) => worker === wanted);
    return own.find(({ files }) => job?.files.includes(files[0])) ?? own[0];
  }

  offer(listed, chosen, baseline) {
    this.node.hidden = !listed.length;
    if (!listed.length) return;
    const ids = new Set(listed.map(choiceId));
    const gone = [chosen, baseline]
      .filter((place) => place && !ids.has(choiceId(place)))
      .map((place) => ({
        launch_label: "Gone",
        worker_label: place.worker || "All workers",
        ...place,
        cycle_label: "Gone",
      }));
    const choices = [...listed, ...gone];
    Object.assign(this, { choices, chosen, baseline });

    const [chosenId, baselineId] = [choiceId(chosen), baseline ? choiceId(baseline) : ""];
    const cycles = this.inLaunch.filter(({ worker }) => worker === chosen.worker);
    const others = choices.filter((each) => choiceId(each) === baselineId || (each.key && choiceId(each) !== chosenId));
    const field = (name) => (choice) => choice[name];
    this.run.offer(options(choices, field("run")), chosen.run);
    this.launch.offer(
      options(this.inRun, (choice) => choice.launch ?? "", field("launch_label")),
      chosen.launch ?? "",
    );
    this.worker.offer(options(this.inLaunch, field("worker"), field("worker_label")), chosen.worker);
    this.cycle.offer(options(cycles, choiceId, field("cycle_label")), chosenId);
    this.before.offer([["", "Nothing"], ...options(others, choiceId, choiceName)], baselineId);
    this.before.hidden = !others.length;
  }
}
