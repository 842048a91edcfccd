// How figures and codes are spelled for the reader.

/** By the name of their colour. */
export const IDLE_CAUSES = {
  "idle-sync": "Idle after a sync",
  "idle-launch-queue": "Idle after a full launch queue",
  "idle-input": "Waiting for data",
  "idle-host-work": "Waiting for host work",
  "idle-launch-latency": "Gaps between launches",
  "idle-communication": "Waiting for communication",
  "idle-requests": "No request to serve",
  "idle-unknown": "Idle, cause unknown",
};

export function figure(value) {
  const size = Math.abs(value);
  const digits = size >= 100 || size === 0 ? 0 : size >= 10 ? 1 : 2;
  return value.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

/** As the terminal spells it, so that a time reads the same wherever it stands. */
export function duration(ms) {
  if (ms == null) return "–";
  const length = Math.abs(ms);
  if (length < 1e-7) return "0 ms";
  if (length < 0.1) return `${length < 0.01 ? figure(ms * 1000) : Math.round(ms * 1000)} µs`;
  return `${length >= 1 && length < 10 ? ms.toFixed(1) : figure(ms)} ms`;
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

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return power ? `${amount(bytes / 1000 ** power)} ${"kMGT"[power - 1]}B` : `${bytes} B`;
}

/** A C++ kernel's name without its return type and namespaces. Its template arguments tell kernels apart. */
export function briefName(name) {
  const start = name.slice(0, 300);
  return /^void |::.*[(<]/.test(start) ? start.replace(/^void |(\w+|\(anonymous namespace\))::/g, "") : name;
}
