// The selected event of a timeline, and the ways to move from it to another.
import { firstAbove } from "./slices.js";

/** A spot is { panel, slices, index }. */
export function startOf({ slices, index }) {
  return slices.starts[index];
}

export function sameSpot(one, other) {
  return one?.slices === other.slices && one.index === other.index;
}

/** All of a panel's events in the layers that `fits`, and with the names that `named`, in time order. */
export function spotsIn(panel, fits, named = () => true) {
  const spots = [];
  for (const slices of panel.layers.filter(fits))
    for (let index = 0; index < slices.starts.length; index++)
      if (named(slices.names[index])) spots.push({ panel, slices, index });
  return spots.sort((one, other) => startOf(one) - startOf(other));
}

function closest(spots, distance) {
  const real = spots.filter(({ slices, index }) => index >= 0 && index < slices.starts.length);
  return real.reduce((best, spot) => (!best || distance(spot) < distance(best) ? spot : best), null);
}

/** The next (1) or the previous (-1) event on the same row. */
export function beside(spot, direction) {
  const { panel } = spot;
  const time = startOf(spot);
  const candidates = (panel.rowOf(spot.slices)?.layers ?? []).map((slices) => {
    const after = firstAbove(slices.starts, time);
    const index =
      slices === spot.slices ? spot.index + direction : direction > 0 ? after : firstAbove(slices.starts, time - 1) - 1;
    return { panel, slices, index };
  });
  return closest(candidates, (other) => Math.abs(startOf(other) - time));
}

/** The event nearest to `time` on the row below (1) or above (-1) a spot's. With no spot, on the first or last row. */
export function across(panels, spot, direction, time) {
  const rows = panels.flatMap((panel) => panel.rows.filter((row) => row.layers?.length).map((row) => ({ panel, row })));
  const at = rows.findIndex(({ row }) => row.layers.includes(spot?.slices));
  const { panel, row } = (at < 0 ? rows.at(direction > 0 ? 0 : -1) : rows[at + direction]) ?? {};
  const candidates = (row?.layers ?? []).flatMap((slices) => {
    const index = firstAbove(slices.starts, time);
    return [index - 1, index].map((each) => ({ panel, slices, index: each }));
  });
  return closest(candidates, ({ slices, index }) =>
    Math.max(0, slices.starts[index] - time, time - slices.starts[index] - slices.durations[index]),
  );
}
