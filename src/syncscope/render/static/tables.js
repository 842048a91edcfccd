// The tables of operators, kernels, transfers, GPUs and regions.
import { bar, card, el, table } from "./dom.js";
import { amount, briefName, duration, figure, size } from "./words.js";

const DIRECTIONS = {
  "to-device": "To the GPU",
  "to-host": "To the host",
  "on-device": "Within a GPU",
  peer: "GPU to GPU",
};

export function titled(title, suffix) {
  return suffix ? `${title}: ${suffix}` : title;
}

function clipped(text) {
  return el("span.clipped", { title: text }, briefName(text));
}

function number(heading, cell) {
  return [heading, cell, "number"];
}

function topCard(title, hint, items, colour) {
  if (!items.length) return null;
  const columns = [
    ["Name", (item) => clipped(item.name), "wide"],
    number("Calls", (item) => amount(item.count)),
    number("Time", (item) => duration(item.ms)),
    ["", (item) => bar([{ share: item.ms / items[0].ms, colour }]), "spark"],
  ];
  return card(title, hint, table(columns, items.slice(0, 10)));
}

function transfersCard({ transfers }) {
  if (!transfers.length) return null;
  const how = (item) => [item.memory !== "unknown" && item.memory, item.blocking ? "blocking" : "asynchronous"];
  const columns = [
    ["Direction", (item) => DIRECTIONS[item.direction]],
    ["Kind", (item) => how(item).filter(Boolean).join(", ")],
    ["Label", (item) => clipped(item.scope ?? "–"), "wide"],
    number("Copies", (item) => amount(item.count)),
    number("Size", (item) => size(item.bytes)),
    number("Host time", (item) => duration(item.host_ms)),
    number("Of it waiting", (item) => duration(item.waiting_ms)),
    number("Copy time", (item) => duration(item.copy_ms)),
    number("GB/s", (item) => (item.gb_per_s == null ? "–" : figure(item.gb_per_s))),
  ];
  const hint =
    "Totals over the trace. A blocking copy first waits for earlier GPU work, and a timer charges that to the copy.";
  return card("Transfers", hint, table(columns, transfers));
}

function regionsCard({ regions }) {
  if (!regions.length) return null;
  const columns = [
    ["Label", (item) => clipped(item.name), "wide"],
    number("Calls", (item) => amount(item.count)),
    number("Host time", (item) => duration(item.host_ms)),
    number("Of it blocked", (item) => duration(item.blocked_ms)),
    number("GPU time", (item) => duration(item.gpu_ms)),
  ];
  const hint =
    "What a timer around each label reads, beside the GPU time that the label caused. Totals over the trace.";
  return card("Labelled regions", hint, table(columns, regions));
}

function devicesCard({ devices, traffic }) {
  if (devices.length < 2) return null;
  const use = [
    ["GPU", (item) => `${item.index} ${item.name ?? ""}`],
    number("Busy", (item) => duration(item.busy_ms)),
    number("Idle", (item) => duration(item.idle_ms)),
    number("Peak memory", (item) => (item.peak_memory_bytes == null ? "–" : size(item.peak_memory_bytes))),
  ];
  const routes = [
    ["Route", (item) => `${item.source} → ${item.destination}`],
    number("Copies", (item) => amount(item.count)),
    number("Size", (item) => size(item.bytes)),
  ];
  return card(
    "GPUs",
    "Totals over the trace.",
    el(".pair", table(use, devices), traffic.length > 0 && table(routes, traffic)),
  );
}

export function topCards(trace, suffix) {
  return [
    topCard(titled("Top operators", suffix), "By their own time on the host.", trace.top_operators, "queue"),
    topCard(titled("Top kernels", suffix), "By time on the GPU.", trace.top_kernels, "kernel"),
  ];
}

export function tableCards(trace) {
  const tops = topCards(trace);
  return [tops.some(Boolean) && el(".pair", tops), transfersCard(trace), devicesCard(trace), regionsCard(trace)];
}
