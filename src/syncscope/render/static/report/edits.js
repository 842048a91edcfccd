// The edits of a finding, and the patch for all that is ticked. Python has written every patch.
import { el, prose } from "../common/dom.js";
import { diffView, patchButtons } from "../common/patch.js";
import { plural } from "../common/words.js";

const CLASH = "These edits make no patch: two change the same code, or one is next to a secret. Untick one.";
const NOT_STORED =
  "This file holds no patch for this set. `syncscope fix --from RECORDING` prints one with every edit.";

function numbersFor({ edits }, entries) {
  const ids = new Set(entries.flatMap((entry) => entry.findings));
  return edits.flatMap(({ findings }, number) => (findings.some((id) => ids.has(id)) ? [number] : []));
}

function timing({ lacks_arguments }, { command }) {
  return el(
    "p.hint",
    "To time it, run ",
    el("code", command),
    lacks_arguments ? " with your script's arguments." : ".",
  );
}

export function editBlocks(patches, entry) {
  const block = (number) => {
    const patch = patches.sets[number];
    const caption = el("p", prose(patches.edits[number].caption));
    const name = `edit-${number + 1}.patch`;
    return patch && el(".edit", caption, diffView(patch.text), patchButtons(patch.text, name), timing(patches, patch));
  };
  return patches && numbersFor(patches, [entry]).map(block);
}

export function tickedPatch(patches, ticked) {
  if (!patches) return null;
  if (!ticked.length) return el("p.hint", "Their edits then come as one patch.");
  const numbers = numbersFor(patches, ticked);
  const patch = patches.sets[numbers.join(".")];
  const lacking = ticked.filter((entry) => !numbersFor(patches, [entry]).length).map(({ number }) => `#${number}`);
  const lack = lacking.length > 0 && `There is no edit for ${lacking.join(", ")}.`;
  if (!patch) return el("p.hint", numbers.length ? prose(patch === null ? CLASH : NOT_STORED) : lack);
  return [
    el("p", el("b", `An untimed patch with ${plural(numbers.length, "edit")}. `), lack),
    patchButtons(patch.text, "ticked.patch"),
    timing(patches, patch),
  ];
}
