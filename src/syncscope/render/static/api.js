// Talks to the server. URLs are relative to `root`, so that TensorBoard's path prefix works.
import { bar, el, fill } from "./dom.js";
import { percent } from "./words.js";

const POLL_MS = 400;

export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw Object.assign(new Error(body.error ?? `The server answered ${response.status}.`), { status: response.status });
}

export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Asks until the server has it. `onwait` hears of each 202. */
async function whenReady(url, onwait) {
  for (;;) {
    const response = await request(url);
    if (response.status !== 202) return response;
    onwait?.(await response.json());
    await pause(POLL_MS);
  }
}

export async function fetchReady(url, onwait) {
  const body = await (await whenReady(url, onwait)).json();
  if (body.error) throw new Error(body.error);
  return body;
}

export function progressCard(label, share) {
  const meter = el("div", { role: "progressbar", "aria-label": label, "aria-valuenow": Math.round(100 * share) });
  return el(".card.progress", el("p", label), fill(meter, bar([{ share: Math.max(share, 0.02), colour: "accent" }])));
}

/** Shows an analysis's progress in `node`. */
export function progressIn(node) {
  return ({ state, progress }) => {
    const working = progress < 1 ? `Reading the trace: ${percent(progress)}` : "Analyzing";
    fill(node, progressCard(state === "queued" ? "Waiting for a free worker" : working, progress));
  };
}

/** What a report needs beyond its overview. */
export function remoteSource(root) {
  const query = (ids) => new URLSearchParams(ids.map((id) => ["fix", id]));
  return {
    view: (trace) => fetchReady(`${root}/view/${trace}`),
    whatIf: (trace, ids) => fetchReady(`${root}/what-if/${trace}?${query(ids)}`),
    jobWhatIf: (ids) => fetchReady(`${root}/job-what-if?${query(ids)}`),
    async download(product) {
      const response = await whenReady(`${root}/${product}`);
      const name = /filename=([\w.-]+)/.exec(response.headers.get("Content-Disposition"))?.[1];
      if (!name) throw new Error((await response.json()).error);
      const href = URL.createObjectURL(await response.blob());
      el("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    },
  };
}
