// The upload page, with the list of the traces that are kept.
import { fetchReady, pause, remoteSource, request } from "../common/api.js";
import { button, card, chip, el, fill, fitTable, problem, reconcile, table, tableRow } from "../common/dom.js";
import { duration, size } from "../common/words.js";
import { Uploader } from "./uploading.js";

const [BUSY_POLL_MS, IDLE_POLL_MS] = [1000, 5000];

function verdict({ id, state, badge, error, separate_traces }) {
  if (state === "failed") return el("span.chip.bad", { title: error }, "Failed");
  if (state !== "done") return el("span.hint", state === "queued" ? "Waiting" : "Analyzing");
  return separate_traces > 1
    ? el("a", { href: `/compare/${id}/${id}` }, `Compare its ${separate_traces} recordings`)
    : chip(badge);
}

class UploadList {
  constructor(visit, refresh) {
    Object.assign(this, { refresh, ticked: new Set(), uploads: [], status: el("div") });
    this.compare = button("Compare two", () => {
      const two = this.uploads.filter(({ id }) => this.ticked.has(id)); // The later upload is first.
      const areDated = two.every((upload) => upload.recorded_at);
      const [after, before] = areDated && two[0].recorded_at < two[1].recorded_at ? two.reverse() : two;
      visit(`/compare/${before.id}/${after.id}`);
    });
    const when = { dateStyle: "medium", timeStyle: "short" };
    const ifOne = (cell) => (upload) => upload.separate_traces === 1 && cell(upload);
    this.columns = [
      ["", (upload) => this.box(upload)],
      ["Trace", ({ id, name }) => el("a", { href: `/traces/${id}` }, name), "name"],
      ["Verdict", verdict],
      ["Step", ifOne((upload) => duration(upload.step_ms)), "number"],
      ["Syncs fixed", ifOne((upload) => chip(upload.gain)), "number"],
      ["Size", (upload) => size(upload.bytes), "number"],
      ["Uploaded", (upload) => new Date(upload.created).toLocaleString(undefined, when)],
      ["", (upload) => this.actions(upload), "links"],
    ];
    const hint = "Tick two to see what a change did. The one that was recorded first counts as before.";
    this.node = card("Traces", hint, el(".row", this.compare), this.status, table(this.columns, []));
    this.node.classList.add("uploads");
    this.node.addEventListener("click", (event) => {
      const link = event.target.closest("a:not([download])");
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      visit(link.href);
    });
  }

  box({ id, name, state }) {
    const onchange = () => {
      if (!this.ticked.delete(id)) this.ticked.add(id);
      this.compare.disabled = this.ticked.size !== 2;
    };
    const [checked, disabled] = [this.ticked.has(id), state === "failed"];
    return el("input", { type: "checkbox", "aria-label": `Compare ${name}`, checked, disabled, onchange });
  }

  actions({ id, name, state }) {
    const files = el(
      "a",
      { href: `/api/traces/${id}/download`, download: "", "aria-label": `Download ${name}` },
      "Download",
    );
    const action = (label, onclick) => button(label, onclick, { class: "link", "aria-label": `${label} ${name}` });
    // After an upgrade the report has to be made again, so a plain link would save the server's "wait".
    const save = () => {
      fill(this.status, el("p.hint", { role: "status" }, `Preparing the report on ${name}…`));
      remoteSource(`/internal/traces/${id}`)
        .download("json")
        .then(
          () => fill(this.status),
          (error) => this.fail(error),
        );
    };
    const rename = () => {
      const wanted = prompt("A new name for this upload", name);
      if (wanted) this.change(id, { method: "PATCH", body: JSON.stringify({ name: wanted }) });
    };
    const remove = () =>
      confirm(`Delete ${name}? Its link will stop working.`) && this.change(id, { method: "DELETE" });
    return [state === "done" && action("JSON", save), files, action("Rename", rename), action("Delete", remove)];
  }

  fail(error) {
    fill(
      this.status,
      problem(
        error.message,
        button("Dismiss", () => fill(this.status)),
      ),
    );
  }

  async change(id, options) {
    fill(this.status);
    try {
      await request(`/api/traces/${id}`, options);
    } catch (error) {
      if (error.status !== 404) this.fail(error);
    }
    await this.refresh();
  }

  show(uploads) {
    this.uploads = uploads;
    const comparable = uploads.filter(({ id, state }) => this.ticked.has(id) && state !== "failed");
    this.ticked = new Set(comparable.map(({ id }) => id));
    this.compare.disabled = this.ticked.size !== 2;
    this.node.hidden = !uploads.length;
    reconcile(this.node.querySelector("tbody"), uploads, (upload) => tableRow(this.columns, upload));
    fitTable(this.node.querySelector(".fitted"));
  }
}

export async function showLibrary(main) {
  const load = () => fetchReady("/internal/uploads");
  const { uploads, max_upload_mb } = await load();
  let latest = null;
  const refresh = async () => {
    const asked = (latest = load());
    const listing = await asked;
    if (asked === latest) list.show(listing.uploads); // An answer that was overtaken is stale.
  };
  const uploader = new Uploader(max_upload_mb, (id, alone) => (alone ? location.assign(`/traces/${id}`) : refresh()));
  const list = new UploadList((href) => uploader.visit(href), refresh);
  fill(main, uploader.zone, uploader.rows, list.node);
  list.show(uploads);
  for (let waited = 0; ;) {
    await pause(BUSY_POLL_MS);
    waited += BUSY_POLL_MS;
    if (waited < IDLE_POLL_MS && list.uploads.every(({ state }) => state === "done" || state === "failed")) continue;
    waited = 0;
    await refresh().catch(() => {}); // The list stays as it is until the next time.
  }
}
