// The entry of `syncscope serve`'s pages.
import { fetchReady, progressIn, remoteSource, request } from "./api.js";
import { showComparison } from "./compare.js";
import { button, card, el, fill, problem } from "./dom.js";
import { mountFrame } from "./frame.js";
import { showLibrary } from "./library.js";
import { showReport } from "./report.js";

const frame = mountFrame("/");
const [, page, id, other] = location.pathname.split("/");
const root = `/internal/traces/${id}`;

function askForToken() {
  const token = el("input", {
    type: "password",
    "aria-label": "Token",
    autocomplete: "current-password",
    required: true,
  });
  const status = el("div");
  const onsubmit = (event) => {
    event.preventDefault();
    request("/internal/session", { method: "POST", body: token.value.trim() }).then(open, (error) =>
      fill(status, problem(error.message)),
    );
  };
  const form = el("form.row", { onsubmit }, token, el("button.primary", "Sign in"));
  fill(frame.main, el(".narrow", card("Sign in", "Enter the token that the server was started with.", form, status)));
  token.focus();
}

async function show() {
  if (page === "traces") {
    const overview = await fetchReady(root, progressIn(frame.main));
    frame.name(overview.name);
    fill(frame.actions, el("a", { href: "/" }, "All traces"));
    showReport(frame.main, overview, remoteSource(root));
  } else if (page === "compare") {
    const comparison = await fetchReady(`${root}/compare/${other}`, progressIn(frame.main));
    frame.name("Comparison");
    fill(frame.actions, el("a", { href: `/compare/${other}/${id}` }, "Swap"), el("a", { href: "/" }, "All traces"));
    const sources = [id, other].map((key) => remoteSource(`/internal/traces/${key}`));
    showComparison(frame.main, comparison, sources, [`/traces/${id}`, `/traces/${other}`]);
  } else {
    await showLibrary(frame.main);
  }
}

function fail(error) {
  if (error.status === 401) return askForToken();
  const retry = () => request(`${root}/retry`, { method: "POST" }).then(open, fail);
  const canRetry = page === "traces" && error.status !== 404;
  fill(
    frame.main,
    problem(error.message, canRetry && button("Try again", retry), el("a", { href: "/" }, "All traces")),
  );
}

function open() {
  show().catch(fail);
}

open();
