// Talks to the server. URLs are relative to `root`, so that TensorBoard's path prefix works.
import { bar, el, fill, saveFile } from "./dom.js";
import { percent } from "./words.js";

const POLL_MS = 400;
const RECONNECT_MS = 1000;
const GATEWAY_ERRORS = [502, 504];
const outage = el(".outage", { role: "alert" }, "The server does not answer. This page carries on once it does.");

/** A page that can sign in puts a function here, which settles once it has. */
export const session = { signIn: null };

export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export function refusal(status, body) {
  const { error, cause, id } = body ?? {};
  return Object.assign(new Error(error ?? `The server answered ${status}.`), { status, cause, id });
}

/** Waits out an outage and a sign-in, so every request must be safe to repeat. */
export async function request(url, options = {}) {
  for (;;) {
    const response = await fetch(url, options).catch(() => null);
    options.signal?.throwIfAborted();
    if (!response || GATEWAY_ERRORS.includes(response.status)) {
      if (!outage.isConnected) document.body.prepend(outage);
      await pause(RECONNECT_MS);
      continue;
    }
    outage.remove();
    if (response.ok) return response;
    if (response.status === 401 && session.signIn && !options.signingIn) await session.signIn();
    else throw refusal(response.status, await response.json().catch(() => null));
  }
}

/** Asks until the server has it. `onwait` hears of each 202. */
async function whenReady(url, { onwait, signal }) {
  for (;;) {
    const response = await request(url, { signal });
    if (response.status !== 202) return response;
    onwait?.(await response.json());
    await pause(POLL_MS);
  }
}

export async function fetchReady(url, options = {}) {
  return (await whenReady(url, options)).json();
}

export function progressBar(label, share) {
  const meter = el(".meter", { role: "progressbar", "aria-label": label, "aria-valuenow": Math.round(100 * share) });
  return fill(meter, bar([{ share: Math.max(share, 0.02), colour: "accent" }]));
}

/** Shows an analysis's progress in `node`. */
export function progressIn(node) {
  return ({ state, progress }) => {
    const working = progress < 1 ? `Reading the trace: ${percent(progress)}` : "Analyzing";
    const label = state === "queued" ? "Waiting for a free worker" : working;
    fill(node, el(".card.progress", el("p", label), progressBar(label, progress)));
  };
}

function savedName(response) {
  const header = response.headers.get("Content-Disposition");
  const encoded = /filename\*=UTF-8''([^;]+)/.exec(header);
  return encoded ? decodeURIComponent(encoded[1]) : /filename="?([^";]+)/.exec(header)[1];
}

/** What a report needs beyond its overview. `signal` ends all asking once the report has left the page. */
export function remoteSource(root, signal) {
  const ask = (path, ids = []) =>
    fetchReady(`${root}/${path}?${new URLSearchParams(ids.map((id) => ["fix", id]))}`, { signal });
  return {
    view: (trace) => ask(`view/${trace}`),
    whatIf: (trace, ids) => ask(`what-if/${trace}`, ids),
    jobWhatIf: (job, ids) => ask(`job-what-if/${job}`, ids),
    async download(product) {
      const response = await whenReady(`${root}/${product}`, {});
      saveFile(await response.blob(), savedName(response));
    },
  };
}
