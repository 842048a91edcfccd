// The upload page: a place to drop traces, and the list of those that are kept.
import { pause, progressCard, request } from "./api.js";
import { button, card, el, fill, problem, table } from "./dom.js";
import { gainChip } from "./findings.js";
import { boundBadge } from "./summary.js";
import { duration, percent, size } from "./words.js";

/** Not fetch, which tells nothing of an upload's progress. */
function send(files, onprogress) {
  const form = new FormData();
  for (const file of files) form.append("file", file);
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", "/api/traces");
    call.responseType = "json";
    call.upload.onprogress = (event) => onprogress(event.loaded / event.total);
    call.onerror = () =>
      reject(new Error("The upload did not get through. Is the server running? Zip a folder first."));
    call.onload = () =>
      call.response?.id
        ? resolve(call.response.id)
        : reject(new Error(call.response?.error ?? `The server answered ${call.status}.`));
    call.send(form);
  });
}

function dropZone(limitMb) {
  const status = el("div");
  const upload = async (files) => {
    if (!files.length) return;
    const bytes = files.reduce((total, file) => total + file.size, 0);
    const limit = limitMb * 1e6;
    try {
      if (bytes > limit) throw new Error(`That is ${size(bytes)}, over this server's limit of ${size(limit)}.`);
      const id = await send(files, (share) =>
        fill(status, progressCard(`Uploading ${size(bytes)}: ${percent(share)}`, share)),
      );
      fill(status);
      location.assign(`/traces/${id}`);
    } catch (error) {
      fill(status, problem(error.message));
    }
    picker.value = "";
  };
  const picker = el("input", { type: "file", multiple: true, hidden: true, onchange: () => upload([...picker.files]) });
  const zone = el(
    "section.drop",
    el("h1", "Find out why your GPU sits idle"),
    el("p", "Drop a profiler trace here: one file, the files of several ranks, or a zip."),
    button("Choose files", () => picker.click(), { class: "primary" }),
    el(
      "p.hint",
      `Traces of torch.profiler, JAX or TensorFlow, compressed or not, up to ${size(limitMb * 1e6)} an upload.`,
    ),
    picker,
  );
  for (const name of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(name, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", name === "dragover");
      if (name === "drop") upload([...event.dataTransfer.files]);
    });
  }
  return [zone, status];
}

function state(upload) {
  if (upload.state === "done") return boundBadge(upload.bound);
  if (upload.state === "failed") return el("span.chip.bad", { title: upload.error }, "Failed");
  return el("span.hint", upload.state === "queued" ? "Waiting" : "Analyzing");
}

class UploadList {
  constructor() {
    this.node = el("div");
    this.ticked = new Set();
    this.compare = button("Compare two", () => {
      const [after, before] = this.tickedIds;
      location.assign(`/compare/${before}/${after}`);
    });
  }

  /** Newest first. */
  get tickedIds() {
    return this.uploads.map(({ id }) => id).filter((id) => this.ticked.has(id));
  }

  box({ id, name, state }) {
    const onchange = () => {
      if (!this.ticked.delete(id)) this.ticked.add(id);
      this.compare.disabled = this.tickedIds.length !== 2;
    };
    const [checked, disabled] = [this.ticked.has(id), state === "failed"];
    return el("input", { type: "checkbox", "aria-label": `Compare ${name}`, checked, disabled, onchange });
  }

  async remove({ id, name }) {
    if (!confirm(`Delete ${name}? Its link will stop working.`)) return;
    try {
      await request(`/api/traces/${id}`, { method: "DELETE" });
      this.show(this.uploads.filter((upload) => upload.id !== id));
    } catch (error) {
      this.node.prepend(problem(error.message));
    }
  }

  show(uploads) {
    if (JSON.stringify(uploads) === JSON.stringify(this.uploads)) return; // Redrawing would lose the focus.
    this.uploads = uploads;
    this.compare.disabled = this.tickedIds.length !== 2;
    const when = { dateStyle: "medium", timeStyle: "short" };
    const actions = (upload) => [
      el("a", { href: `/api/traces/${upload.id}/download`, "aria-label": `Download ${upload.name}` }, "Download"),
      button("Delete", () => this.remove(upload), { class: "link", "aria-label": `Delete ${upload.name}` }),
    ];
    const columns = [
      ["", (upload) => this.box(upload)],
      ["Trace", ({ id, name }) => el("a.clipped", { href: `/traces/${id}`, title: name }, name), "wide"],
      ["Verdict", state],
      ["Step", (upload) => duration(upload.step_ms), "number"],
      ["With no syncs", (upload) => gainChip(upload.predicted_speedup), "number"],
      ["Size", (upload) => size(upload.bytes), "number"],
      ["Uploaded", (upload) => new Date(upload.created).toLocaleString(undefined, when)],
      ["", actions, "links"],
    ];
    const hint = "Tick two to see what a change did; the older one counts as before.";
    fill(this.node, uploads.length > 0 && card("Traces", hint, table(columns, uploads), el(".row", this.compare)));
  }
}

export async function showLibrary(main) {
  const load = async () => (await request("/api/traces")).json();
  let { traces, max_upload_mb } = await load();
  const list = new UploadList();
  fill(main, dropZone(max_upload_mb), list.node);
  for (;;) {
    list.show(traces);
    await pause(traces.some(({ state }) => state === "queued" || state === "analyzing") ? 1000 : 10_000);
    traces = await load().then(
      (body) => body.traces,
      () => list.uploads,
    );
  }
}
