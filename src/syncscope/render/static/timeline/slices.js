// The timeline's data in a form that is quick to search, and its level of detail on screen.

function runningSum(values) {
  let total = 0;
  return Float64Array.from(values, (value) => (total += value));
}

/** The first index at which the sorted values exceed `limit`. */
export function firstAbove(values, limit, low = 0) {
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Slices of one colour on one line, sorted by start. */
export class Slices {
  constructor(layer, names) {
    Object.assign(this, { style: layer.style, finding: layer.finding, durations: layer.durations });
    Object.assign(this, { counts: layer.counts, names: layer.names });
    this.nameOf = (index) => names[layer.names[index]];
    this.starts = runningSum(layer.start_steps);
    let reach = -Infinity;
    this.reach = this.starts.map((start, index) => (reach = Math.max(reach, start + layer.durations[index])));
    this.busy = runningSum(layer.busy ?? layer.durations);
  }

  /** How much of the time from slice `first` to slice `last` is really covered. */
  covered(first, last) {
    return this.busy[last] - (first ? this.busy[first - 1] : 0);
  }

  /**
   * Calls `draw(start, end, density, index)` about once a pixel at most, however many slices there are.
   * Slices too thin to tell apart come as one, with the share of the pixel that they cover and an index of -1.
   */
  visit(from, to, pixel, draw) {
    const { starts, durations } = this;
    let index = firstAbove(this.reach, from);
    while (index < starts.length && starts[index] < to) {
      const [start, length] = [starts[index], durations[index]];
      if (length >= pixel) {
        draw(start, start + length, this.covered(index, index) / length, index++);
        continue;
      }
      const left = from + Math.floor((start - from) / pixel) * pixel;
      let last = Math.max(index, firstAbove(starts, left + pixel, index) - 1);
      if (durations[last] >= pixel) last--;
      draw(left, left + pixel, Math.min(1, this.covered(index, last) / pixel), -1);
      index = last + 1;
    }
  }

  /** The slice at a time, or within `slack` of it; -1 if there is none. */
  at(time, slack) {
    for (const reach of [0, slack]) {
      const index = firstAbove(this.reach, time - reach);
      if (this.starts[index] <= time + reach) return index;
    }
    return -1;
  }
}

export function unpackTimeline(timeline) {
  const line = (packed) => ({ ...packed, layers: packed.layers.map((layer) => new Slices(layer, timeline.names)) });
  const queue = timeline.queue && { ...timeline.queue, times: runningSum(timeline.queue.time_steps) };
  return { ...timeline, queue, groups: timeline.groups.map((group) => ({ ...group, lines: group.lines.map(line) })) };
}

/** A packed timeline, moved in time. */
export function shiftTimeline(timeline, ns) {
  const moved = structuredClone(timeline);
  for (const layer of moved.groups.flatMap((group) => group.lines.flatMap((line) => line.layers)))
    layer.start_steps[0] += ns;
  if (moved.queue) moved.queue.time_steps[0] += ns;
  return { ...moved, start: moved.start + ns, end: moved.end + ns };
}
