// Finds a choice of the TensorBoard tab again, from the address or after the log directory has changed.
import { fromAddress, toAddress } from "../common/address.js";

/** `side` goes before each name: nothing for the run that is shown, and more for the one it is compared with. */
export function placeInAddress(side) {
  const [run, worker, file] = ["run", "worker", "file"].map((name) => fromAddress(side + name));
  return run == null ? null : { run, worker: worker ?? "", files: file == null ? [] : [file], contents: [] };
}

export function putInAddress(side, place) {
  toAddress({ [`${side}run`]: place?.run, [`${side}worker`]: place?.worker || null, [`${side}file`]: place?.files[0] });
}

function shares(some, others) {
  return some.some((each) => others.includes(each));
}

/** The choice with the same content, whatever its name is by now, or else the one with the same name. */
export function locate(choices, place) {
  const named = (choice) => choice.run === place.run && (!place.files.length || shares(choice.files, place.files));
  const alike = choices.filter((choice) => !choice.worker === !place.worker);
  const same = alike.filter((choice) => shares(choice.contents, place.contents));
  const inRunAlone = !place.worker && !place.files.length && choices.find(named);
  return (
    same.find(named) ??
    same[0] ??
    alike.find((choice) => named(choice) && choice.worker === place.worker) ??
    (inRunAlone || null)
  );
}

/** Whether a choice lacks a file that it had as `earlier`. */
export function hasShrunk(choice, earlier) {
  return choice.files.length < earlier.files.length;
}

export function choiceName({ run, launch_label, worker, worker_label, cycle_label }) {
  const saysMore = !worker || !launch_label?.includes(worker_label);
  return [run !== "." && run, launch_label, saysMore && worker_label, cycle_label].filter(Boolean).join(" · ");
}

export function choiceId({ run, worker, files }) {
  return JSON.stringify([run, worker, files[0]]);
}
