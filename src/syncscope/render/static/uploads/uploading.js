// The place to drop traces, and the uploads under way.
import { progressBar, refusal, session } from "../common/api.js";
import { button, el, fill, problem } from "../common/dom.js";
import { percent, size } from "../common/words.js";

const PASSING_STATUSES = [0, 500, 502, 503, 504, 507];

/** Not fetch, which tells nothing of an upload's progress. Gives the upload's id, or null if it is cancelled. */
function send(files, onprogress, signal) {
  const form = new FormData();
  for (const file of files) form.append("file", file);
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", "/api/traces");
    call.responseType = "json";
    call.upload.onprogress = (event) => onprogress(event.loaded / event.total);
    call.onabort = () => resolve(null);
    call.onerror = () => reject(refusal(0, { error: "The upload did not get through. Is the server running?" }));
    call.onload = () => (call.response?.id ? resolve(call.response.id) : reject(refusal(call.status, call.response)));
    signal.onabort = () => call.abort();
    call.send(form);
  });
}

export class Uploader {
  /** `onstored` gets each new upload's id, and whether the reader was waiting for it alone. */
  constructor(limitMb, onstored) {
    Object.assign(this, { limit: limitMb * 1e6, onstored, running: 0, overlapped: false });
    this.rows = el(".stack-of-cards");
    const onchange = () => {
      this.start([...picker.files]);
      picker.value = "";
    };
    const picker = el("input", { type: "file", multiple: true, hidden: true, onchange });
    const kinds = "Traces of torch.profiler, JAX or TensorFlow, and SQLite exports of Nsight Systems";
    this.zone = el(
      "section.drop",
      el("h1", "Find out why your GPU sits idle"),
      el("p", "Drop a profiler trace here: one file, the files of several ranks, a before and an after, or a zip."),
      button("Choose files", () => picker.click(), { class: "primary" }),
      el("p.hint", `${kinds}, compressed or not, up to ${size(this.limit)} an upload.`),
      picker,
    );
    for (const name of ["dragover", "dragleave", "drop"]) document.addEventListener(name, (event) => this.drag(event));
    addEventListener("beforeunload", (event) => this.running && event.preventDefault());
  }

  drag(event) {
    event.preventDefault();
    this.zone.classList.toggle("over", event.type === "dragover");
    if (event.type !== "drop") return;
    const hasFolder = [...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory);
    this.start([...event.dataTransfer.files], hasFolder);
  }

  /** To leave the page would end its uploads, so meanwhile other pages open beside it. */
  visit(href) {
    if (!this.running) return location.assign(href);
    this.overlapped = true;
    window.open(href);
  }

  start(files, hasFolder = false) {
    if (!files.length) return;
    for (const row of this.rows.querySelectorAll(".settled")) row.remove();
    const row = this.rows.appendChild(el("div"));
    const name = files.length > 1 ? `${files[0].name} and ${files.length - 1} more` : files[0].name;
    const bytes = files.reduce((total, file) => total + file.size, 0);
    const fail = (message, again) => {
      row.className = again ? "" : "settled"; // Files that can be sent again are kept until they are dismissed.
      const dismiss = button("Dismiss", () => row.remove());
      fill(row, problem(`${name}: ${message}`, again && button("Try again", again), dismiss));
    };
    const attempt = () =>
      this.transfer(files, row, `${name}, ${size(bytes)}`).catch((error) =>
        fail(error.message, PASSING_STATUSES.includes(error.status) && attempt),
      );
    if (hasFolder) fail("A folder cannot be dropped. Drop the files in it, or a zip of it.");
    else if (bytes <= this.limit) attempt();
    else
      fail(
        `That is ${size(bytes)}, over this server's limit of ${size(this.limit)}. Compress it, or record fewer steps.`,
      );
  }

  async transfer(files, row, title) {
    const [label, meter, cancel] = [el("p"), el("div"), new AbortController()];
    const onprogress = (share) => {
      fill(label, `Uploading ${title}: ${percent(share)}`);
      fill(meter, progressBar(`Uploading ${title}`, share));
    };
    fill(
      row,
      el(
        ".card.progress",
        el(
          ".row",
          label,
          button("Cancel", () => cancel.abort()),
        ),
        meter,
      ),
    );
    onprogress(0);
    this.overlapped = this.running++ > 0;
    const signedIn = () =>
      send(files, onprogress, cancel.signal).catch((error) =>
        error.status === 401 ? session.signIn().then(signedIn) : Promise.reject(error),
      );
    const id = await signedIn().finally(() => this.running--);
    row.remove();
    if (id) this.onstored(id, !this.overlapped && !this.rows.childElementCount);
  }
}
