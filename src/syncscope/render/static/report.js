// A whole report. `source` gives each trace's view and, where a server stands behind it, what-ifs and downloads.
import { fromAddress, toAddress } from "./address.js";
import { button, el, fill, select } from "./dom.js";
import { Explorer } from "./explorer.js";
import { jobCards } from "./job.js";
import { summaryCard } from "./summary.js";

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

export function showReport(main, { job, traces, first_trace }, source) {
  const section = el(".stack-of-cards");
  const indexOf = (slug) => traces.findIndex((trace) => trace.slug === slug);
  const open = (index, finding) => {
    const explorer = new Explorer(traces[index], index, source);
    const top = summaryCard(traces[index].summary, job ? "h2" : "h1");
    fill(section, top, explorer.cards, source.download && downloads(source, index));
    explorer.start(finding);
  };
  const pick = (index, finding) => {
    toAddress({ trace: traces[index].slug, finding, ticked: null });
    open(index, finding);
  };
  const wanted = indexOf(fromAddress("trace"));
  const first = wanted < 0 ? first_trace : wanted;
  const names = traces.map(({ slug, name }) => [slug, name]);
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
  fill(main, job && jobCards(job, traces, source, onrank), (job || traces.length > 1) && choice, section);
  open(first, fromAddress("finding"));
}
