// What is shown, kept in the address after the #, so that a reload or a link shows the same.

let [owner, prefix] = [window, ""];
let written = {};

/** In TensorBoard the address is the outer page's, and shared with other tabs. */
export function keepAddressIn(outer, namespace) {
  [owner, prefix] = [outer, namespace];
}

function pairs() {
  return owner.location.hash.slice(1).split("&").filter(Boolean);
}

export function fromAddress(name) {
  return new URLSearchParams(pairs().join("&")).get(prefix + name);
}

/** A value of null is taken out. */
export function toAddress(values) {
  written = { ...written, ...values };
  const entries = Object.entries(values).map(([name, value]) => [prefix + name, value]);
  const kept = pairs().filter((pair) => !entries.some(([name]) => pair.startsWith(`${name}=`)));
  const added = entries.filter(([, value]) => value != null).map((entry) => entry.map(encodeURIComponent).join("="));
  const hash = [...kept, ...added].join("&");
  try {
    owner.history.replaceState(owner.history.state, "", owner.location.href.split("#")[0] + (hash && `#${hash}`));
  } catch {
    // A sandboxed frame, such as a notebook's, has no address to write to.
  }
}

/** Other tabs of TensorBoard write an address of their own, which has none of our values. */
export function restoreAddress() {
  const ours = [...new URLSearchParams(pairs().join("&"))].filter(([name]) => name.startsWith(prefix));
  if (ours.length) written = Object.fromEntries(ours.map(([name, value]) => [name.slice(prefix.length), value]));
  else if (pairs()[0] === prefix.slice(0, -1)) toAddress(written);
}

/** Only for changes that the reader makes. */
export function onAddress(listener) {
  owner.addEventListener("hashchange", listener);
}
