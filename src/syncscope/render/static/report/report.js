// A whole report. `source` gives each trace's view and, where a server stands behind it, what-ifs and downloads.
import { fromAddress, toAddress } from "../common/address.js";
import { button, el, fill, select } from "../common/dom.js";
import { JOB_TICKED, jobCards } from "./job.js";
import { summaryCard } from "./summary.js";
import { Explorer } from "./trace.js";

function downloads(source, index) {
  const status = el("span.hint", { role: "status" });
  const link = (label, product) => {
    const onclick = () => {
      fill(status, "Preparing the file…");
      source.download(product).then(
        () => fill(status),
        (error) => fill(status, el("span.bad", error.message)),
      );
    };
    return button(label, onclick, { class: "link" });
  };
  return el(
    "footer.row",
    link("Save as one HTML file", "html"),
    link("Save the JSON report", "json"),
    link("Export for Perfetto", `perfetto/${index}`),
    status,
  );
}

/** Where there are jobs beside other jobs or traces. Its values are the traces to open. */
function recordingPicker({ jobs, traces }, shown, onpick) {
  const alone = traces.flatMap((trace, index) => (trace.job === null ? [[index, trace.name]] : []));
  const options = [...jobs.map((job) => [job.first_trace, job.name]), ...alone].map(([at, name]) => [`${at}`, name]);
  if (!jobs.length || options.length < 2) return null;
  const chosen = `${jobs[traces[shown].job]?.first_trace ?? shown}`;
  const picker = select("Recording", options, chosen, (index) => onpick(Number(index)));
  return el(".row.trace-choice", el("h2", `${options.length} recordings`), picker);
}

export function showReport(main, overview, source) {
  const { jobs, traces, first_trace } = overview;
  const indexOf = (slug) => traces.findIndex((trace) => trace.slug === slug);
  const wanted = indexOf(fromAddress("trace"));
  const first = wanted < 0 ? first_trace : wanted;
  const number = traces[first].job;
  const job = jobs[number];

  const section = el(".stack-of-cards");
  const open = (index, finding) => {
    const explorer = new Explorer(traces[index], index, source, overview.patches);
    const top = summaryCard(traces[index].summary, job ? "h2" : "h1");
    fill(section, top, explorer.cards, source.download && downloads(source, index));
    explorer.start(finding);
  };
  const pick = (index, finding) => {
    toAddress({ trace: traces[index].slug, finding, ticked: null });
    open(index, finding);
  };
  const names = traces.filter((trace) => trace.job === number).map(({ slug, name }) => [slug, name]);
  const picker = select("Trace", names, traces[first].slug, (slug) => pick(indexOf(slug)));
  const caveat = job && el("p.hint", "Gains from here on ignore the other ranks. Those above count for the job.");
  const title = el("div", el("h2", job ? "One rank on its own" : `${traces.length} traces`), caveat);
  const choice = el(".row.trace-choice", title, picker);
  const onrank = (index, finding) => {
    picker.offer(names, traces[index].slug);
    picker.control.focus({ preventScroll: true });
    pick(index, finding);
    choice.scrollIntoView();
  };
  const onrecording = (index) => {
    toAddress({ trace: traces[index].slug, finding: null, ticked: null, [JOB_TICKED]: null });
    showReport(main, overview, source);
    main.querySelector("select").focus();
  };
  fill(
    main,
    recordingPicker(overview, first, onrecording),
    job && jobCards(job, overview, source.jobWhatIf?.bind(null, number), onrank),
    (job || (!jobs.length && traces.length > 1)) && choice,
    section,
  );
  open(first, fromAddress("finding"));
}
