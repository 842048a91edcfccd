// The entry of `syncscope serve`'s pages.
import { onAddress } from "../common/address.js";
import { fetchReady, progressIn, remoteSource, request, session } from "../common/api.js";
import { button, el, fill, problem } from "../common/dom.js";
import { mountFrame } from "../common/frame.js";
import { openComparison, swappedParts } from "../report/comparison.js";
import { showReport } from "../report/report.js";
import { showLibrary } from "../uploads/list.js";
import { signIn } from "../uploads/sign-in.js";

const NEXT_STEPS = {
  trace: "Upload another file.",
  time: "Record fewer steps, or restart the server with a larger `--time-limit` and open this page again.",
  memory: "Record fewer steps, or restart the server with a larger `--memory-limit-mb` and open this page again.",
};

const frame = mountFrame("/");
const [, page, id, other] = location.pathname.split("/");
const rootOf = (key) => `/internal/traces/${key}`;
const home = () => el("a", { href: "/" }, "All traces");
let showing = null;

function swap() {
  const parts = new URLSearchParams(Object.entries(swappedParts()).filter(([, slug]) => slug));
  location.assign(`/compare/${other}/${id}#${parts}`);
}

async function show(node, signal) {
  if (page === "traces") {
    const overview = await fetchReady(rootOf(id), { onwait: progressIn(node), signal });
    frame.name(overview.name);
    fill(frame.actions, overview.can_compare && el("a", { href: `/compare/${id}/${id}` }, "Compare them"), home());
    showReport(node, overview, remoteSource(rootOf(id), signal));
  } else if (page === "compare") {
    frame.name("Comparison");
    fill(frame.actions, home());
    const sides = [id, other].map((key) => ({ key, root: rootOf(key), href: `/traces/${key}` }));
    await openComparison(node, sides, { signal, onchange: open, onswap: swap });
  } else {
    await showLibrary(node);
  }
}

function open() {
  showing?.abort();
  const { signal } = (showing = new AbortController());
  const node = el(".stack-of-cards"); // A late answer then lands in a node that has left the page.
  fill(frame.main, node);
  const fail = (error) => {
    const retry = () => (error.id ? request(`${rootOf(error.id)}/retry`, { method: "POST" }).then(open, fail) : open());
    const mayPass = error.cause === "server" || error.status >= 500;
    fill(
      node,
      problem([error.message, NEXT_STEPS[error.cause]], mayPass && button("Try again", retry), page && home()),
    );
  };
  show(node, signal).catch(fail);
}

session.signIn = signIn;
if (page) onAddress(open);
open();
