// Two runs side by side.
import { fromAddress, toAddress } from "../common/address.js";
import { fetchReady, progressIn, remoteSource } from "../common/api.js";
import { button, card, chip, el, fill, inPortions, problem, select, table, tableRow } from "../common/dom.js";
import { sectionCard } from "../common/sections.js";
import { shiftTimeline } from "../timeline/slices.js";
import { Timeline } from "../timeline/timeline.js";
import { findingName } from "./findings.js";
import { idleCard, longestStep } from "./idle.js";
import { notes } from "./summary.js";

const NAMES = ["Before", "After"];
const PARTS = ["before", "after"]; // In the address: which trace of each side

export function swappedParts() {
  return { before: fromAddress("after"), after: fromAddress("before"), shown: fromAddress("shown") };
}

function outcome({ headline, tone, gains, figures, warning, notes: messages, sides }, links, onpick, onswap) {
  const side = ({ name, part, parts, slug }, index) => {
    const href = links[index].href && links[index].href + (parts.length > 1 ? `#trace=${slug}` : "");
    const picker =
      parts.length > 1 && select(`${NAMES[index]}: part`, parts, part, (to) => onpick(PARTS[index], to), true);
    return [el("dt", NAMES[index]), el("dd.row", el(href ? "a" : "b", { href }, links[index].name ?? name), picker)];
  };
  const columns = [["", ([label]) => label], ...NAMES.map((name, index) => [name, (row) => row[index + 1], "number"])];
  return el(
    "section.card.summary",
    el(
      ".verdict",
      el(tone ? `h1.sentence.${tone}` : "h1.sentence", headline),
      el("p", gains),
      warning && el("p.warning", { role: "note" }, warning),
      el("dl.sides", sides.map(side)),
      onswap && button("Swap before and after", onswap),
    ),
    el(".gain.figures", table(columns, figures)),
    notes(messages, true),
  );
}

function changesCard(changes) {
  if (!changes.length) return null;
  const columns = [
    ["", (change) => chip(change.status)],
    ["Finding", (change) => findingName(change.finding), "name"],
    ["Syncs a step", (change) => change.rate, "number"],
    ["Gain if fixed", (change) => change.gain, "number"],
  ];
  const grid = table(columns, []);
  const more = inPortions(grid.querySelector("tbody"), changes, (change) => tableRow(columns, change));
  return card("Findings", null, el(".changes", grid), more);
}

async function showTimelines(node, sides, sources) {
  const [before, after] = await Promise.all(sources.map((source, index) => source.view(sides[index].index)));
  const moved = shiftTimeline(after.timeline, before.window.start - after.window.start);
  const timeline = new Timeline(before.timeline, { ...sides[0].titles, ...sides[1].titles }, { names: NAMES });
  timeline.include(moved);
  timeline.caption(sides[0].label);
  timeline.showBelow(moved, sides[1].label);
  const longest = Math.max(...[before, after].map(({ window }) => window.end - window.start));
  timeline.jump({ start: before.window.start, end: before.window.start + longest });
  fill(node, timeline.node);
}

/** Each of the two `links` is { key, root, name, href }. `onchange` opens the comparison anew. */
export async function openComparison(main, links, { signal, onchange, onswap }) {
  const wanted = [...PARTS, "shown"].map((name) => [name, fromAddress(name)]).filter(([, slug]) => slug);
  const url = `${links[0].root}/compare/${links[1].key}?${new URLSearchParams(wanted)}`;
  const comparison = await fetchReady(url, { onwait: progressIn(main), signal });
  const { sides, changes, ranks, shown, warning } = comparison;
  if (!warning)
    toAddress(Object.fromEntries(sides.map(({ part, parts }, at) => [PARTS[at], parts.length > 1 ? part : null])));
  const onpick = (name, slug) => {
    // To choose a whole job on one side is to choose one on both. To choose what the other side has is to swap.
    const isJob = sides[PARTS.indexOf(name)].parts.some(([part, , whole]) => part === slug && whole);
    const other = PARTS[1 - PARTS.indexOf(name)];
    const { part: otherPart, parts: otherParts } = sides[PARTS.indexOf(other)];
    const otherIsJob = otherParts.some(([part, , whole]) => part === otherPart && whole);
    const isTaken = links[0].key === links[1].key && slug === otherPart;
    const kept = isTaken ? sides[PARTS.indexOf(name)].part : isJob && !otherIsJob ? null : fromAddress(other);
    toAddress({ [name]: slug, [other]: kept });
    onchange();
  };
  const stage = el("div", el("p.hint", "Loading the timelines…"));
  const rank =
    ranks.length > 0 &&
    el(
      ".row",
      select("Rank shown", ranks, shown, (slug) => {
        toAddress({ shown: slug });
        onchange();
      }),
    );
  const longest = Math.max(...sides.map(({ idle }) => longestStep(idle)));
  const column = (side, index) => {
    const suffix = [NAMES[index].toLowerCase(), side.label].filter(Boolean).join(", ");
    return el(
      ".stack-of-cards",
      idleCard(side.idle, { longest, suffix }),
      side.sections.map((each) => sectionCard(each, suffix)),
    );
  };
  fill(
    main,
    outcome(comparison, links, onpick, onswap),
    changesCard(changes),
    card("Timelines", "As recorded, on one scale, and lined up at their start.", rank, stage),
    el(".pair", sides.map(column)),
  );
  const sources = links.map(({ root }) => remoteSource(root, signal));
  const load = () =>
    showTimelines(stage, sides, sources).catch((error) =>
      fill(stage, problem(error.message, error.cause === "server" && button("Try again", load))),
    );
  load();
}
