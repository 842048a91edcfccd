// How figures and codes are spelled for the reader.

export const BOUNDS = {
  sync: "Limited by host syncs",
  "launch-queue": "Limited by the launch queue",
  input: "Limited by the input pipeline",
  host: "Limited by the host",
  communication: "Limited by communication",
  gpu: "Limited by the GPU",
  unknown: "The trace cannot tell",
};

export const IDLE_CAUSES = {
  sync: "Idle after a sync",
  "launch-queue": "Idle after a full launch queue",
  input: "Waiting for data",
  "host-work": "Waiting for host work",
  "launch-latency": "Gaps between launches",
  communication: "Waiting for communication",
  unknown: "Idle, cause unknown",
};

export function figure(value) {
  const size = Math.abs(value);
  const digits = size >= 100 || size === 0 ? 0 : size >= 10 ? 1 : 2;
  return value.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

export function duration(ms) {
  if (ms == null) return "–";
  if (Math.abs(ms) < 1e-7) return "0 ms";
  if (Math.abs(ms) < 0.1) return `${figure(ms * 1000)} µs`;
  return Math.abs(ms) < 10_000 ? `${figure(ms)} ms` : `${figure(ms / 1000)} s`;
}

export function speedup(factor) {
  return factor == null ? "unknown" : `${factor.toFixed(2)}x`;
}

/** Whether a speedup is worth showing as a gain. */
export function pays(factor) {
  return factor >= 1.03;
}

export function percent(share) {
  return share == null ? "–" : `${Math.round(100 * share)}%`;
}

export function amount(value) {
  return value.toLocaleString("en-US", { maximumFractionDigits: 1 });
}

export function plural(value, noun) {
  return `${amount(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function times(count) {
  return count === 1 ? "once" : `${amount(count)} times`;
}

export function rankList(ranks) {
  return ranks.length > 8 ? plural(ranks.length, "rank") : `${ranks.length > 1 ? "ranks" : "rank"} ${ranks.join(", ")}`;
}

export function hasSteps(trace) {
  return trace.step_source !== "none";
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return power ? `${amount(bytes / 1000 ** power)} ${"kMGT"[power - 1]}B` : `${bytes} B`;
}

/** A C++ kernel's name without its return type and namespaces. Its template arguments tell kernels apart. */
export function briefName(name) {
  const start = name.slice(0, 300);
  return /^void |::.*[(<]/.test(start) ? start.replace(/^void |(\w+|\(anonymous namespace\))::/g, "") : name;
}

export function baseName(path) {
  return path.split(/[\\/]/).pop();
}
