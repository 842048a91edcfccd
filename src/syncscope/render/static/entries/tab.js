// The entry of the TensorBoard tab, which calls `render`.
import { keepAddressIn, onAddress, restoreAddress, toAddress } from "../common/address.js";
import { fetchReady, pause, progressIn, remoteSource } from "../common/api.js";
import { button, card, el, fill, problem, prose } from "../common/dom.js";
import { setTheme } from "../common/frame.js";
import { openComparison, swappedParts } from "../report/comparison.js";
import { JOB_TICKED } from "../report/job.js";
import { showReport } from "../report/report.js";
import { choiceId, choiceName, hasShrunk, locate, placeInAddress, putInAddress } from "../tensorboard/choices.js";
import { Pickers } from "../tensorboard/pickers.js";

const REFRESH_MS = 1500;
const SETTLE_MS = 400; // Arrow keys pass over a picker's entries, and each would start an analysis.
const BEFORE = "before-";
const WITHOUT_LIMITS = "`syncscope analyze` reads it with no such limit.";
const NEXT_STEPS = {
  trace: "Choose another trace above. This one is read again if its file changes.",
  time: WITHOUT_LIMITS,
  memory: WITHOUT_LIMITS,
};

function followTensorBoard() {
  const { body } = parent.document;
  const follow = () => setTheme(body.classList.contains("dark-mode") ? "dark" : "light");
  new MutationObserver(follow).observe(body, { attributeFilter: ["class"] });
  follow();
}

/** `chosen` and `baseline` stay as they are when their files go, so that the page does too. */
class Tab {
  constructor() {
    this.pickers = new Pickers((...places) => this.pick(...places));
    [this.notice, this.page] = [el("div"), el("div")];
    fill(document.body, el("header.top", this.pickers.node), el("main", this.notice, this.page));
  }

  readAddress() {
    [this.chosen, this.baseline] = [placeInAddress(""), placeInAddress(BEFORE)];
    this.showing = null;
  }

  pick(chosen = this.chosen, baseline = this.baseline, parts = {}) {
    Object.assign(this, { chosen, baseline });
    toAddress({ trace: null, finding: null, ticked: null, [JOB_TICKED]: null });
    toAddress({ before: null, after: null, shown: null, ...parts });
    this.showing = null;
    this.update(SETTLE_MS);
  }

  update(delay = 0) {
    const { choices } = this;
    this.chosen ??= choices[0];
    const lost = [];
    for (const side of ["chosen", "baseline"].filter((name) => this[name])) {
      const found = locate(choices, this[side]);
      if (found && !hasShrunk(found, this[side])) this[side] = found;
      else lost.push({ place: this[side], instead: () => this.replace(side, found), found });
    }
    if (this.chosen) putInAddress("", this.chosen);
    putInAddress(BEFORE, this.baseline);
    this.pickers.offer(choices, this.chosen, this.baseline);
    this.tell(lost);
    const showing = JSON.stringify(
      this.chosen?.key ? [this.chosen.key, this.baseline?.key ?? !this.baseline] : this.whyEmpty,
    );
    if (showing !== this.showing) this.open(delay);
    this.showing = showing;
  }

  replace(side, found) {
    if (side === "baseline") this.pick(this.chosen, found);
    else this.pick(found ?? this.choices.find(({ run }) => run === this.chosen.run) ?? this.choices[0]);
  }

  tell(lost) {
    const item = ({ place, instead, found }) => {
      const what = found ? "A file of this job" : [place.run, place.files[0]].filter(Boolean).join("/");
      const action = this.choices.length > 0 && button("Show what is there", instead, { class: "link" });
      return el("p.warning", { role: "status" }, `${what} is not in the log directory any more. `, action);
    };
    const latest = this.choices.find(({ run }) => run === this.chosen?.run);
    const isOld = !lost.length && !this.baseline && latest?.key && latest.launch !== this.chosen.launch;
    const newer = isOld && [
      `This run has a later launch: ${latest.launch_label}. `,
      button("Show it", () => this.pick(latest), { class: "link" }),
    ];
    fill(this.notice, lost.map(item), newer && el("p.warning", { role: "status" }, newer));
  }

  async open(delay = 0) {
    this.asking?.abort();
    const { signal } = (this.asking = new AbortController());
    const page = el(".stack-of-cards"); // A late answer then lands in a node that has left the page.
    fill(this.page, page);
    await pause(delay);
    if (signal.aborted) return;
    await this.show(page, signal).catch((error) => {
      const mayPass = error.cause === "server" || error.status >= 500;
      fill(page, problem([error.message, NEXT_STEPS[error.cause]], mayPass && button("Try again", () => this.open())));
    });
  }

  async show(page, signal) {
    const { chosen, baseline } = this;
    const link = (choice) => ({ key: choice.key, root: `internal/traces/${choice.key}`, name: choiceName(choice) });
    const sides = [baseline, chosen].filter(Boolean);
    if (!this.choices.length && !chosen?.key) {
      const advice =
        "Profile with `on_trace_ready=torch.profiler.tensorboard_trace_handler(LOGDIR)`, and traces appear here.";
      fill(
        page,
        card(
          "No traces yet",
          null,
          [...this.whyEmpty, advice].map((text) => el("p", prose(text))),
        ),
      );
    } else if (sides.some(({ key }) => key === null)) {
      fill(page, card("This trace is still being written", "It opens as soon as it is whole."));
    } else if (sides.some(({ key }) => !key)) {
      fill(page); // The address names a file that is gone, as the notice says.
    } else if (baseline) {
      const onswap = () => this.pick(this.baseline, this.chosen, swappedParts());
      await openComparison(page, sides.map(link), { signal, onswap, onchange: () => this.open() });
    } else {
      const { root } = link(chosen);
      showReport(page, await fetchReady(root, { onwait: progressIn(page), signal }), remoteSource(root, signal));
    }
  }
}

export async function render() {
  await new Promise((onload) =>
    document.head.append(el("link", { rel: "stylesheet", href: "internal/app.css", onload })),
  );
  followTensorBoard();
  keepAddressIn(parent, "syncscope.");
  const tab = new Tab();
  const onwait = () => tab.choices || fill(tab.page, card("Looking through the log directory"));
  tab.readAddress();
  // The frame has no width while another of TensorBoard's tabs is open.
  addEventListener("resize", () => innerWidth && restoreAddress());
  onAddress(() => {
    restoreAddress();
    const [chosen, baseline] = ["", BEFORE].map(placeInAddress);
    const isAt = (place, choice) => (place ? choice && choiceId(place) === choiceId(choice) : !choice);
    if (!tab.choices || !chosen || (isAt(chosen, tab.chosen) && isAt(baseline, tab.baseline))) return;
    tab.readAddress();
    tab.update();
  });
  for (let last = null; ; await pause(REFRESH_MS)) {
    if (last && (document.hidden || !innerWidth)) continue;
    restoreAddress();
    const listing = await fetchReady("internal/choices", { onwait }).catch(() => null);
    if (!listing || JSON.stringify(listing) === last) continue;
    last = JSON.stringify(listing);
    Object.assign(tab, { choices: listing.choices, whyEmpty: listing.why_empty }).update();
  }
}
