// A patch to read, copy and download.
import { button, el, fill, saveFile } from "./dom.js";

const KINDS = [
  [/^(#|--- |\+\+\+ |@@)/, ".where"],
  [/^\+/, ".added"],
  [/^-/, ".removed"],
  [/^/, ""],
];

/** The newer interface is missing on a page that comes over plain HTTP, and is refused in some frames. */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const oncopy = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", oncopy);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", oncopy);
    if (!isCopied) throw new Error("The browser refused to copy. Download the patch instead.");
  }
}

export function patchButtons(text, name) {
  const status = el("span.hint", { role: "status" });
  const oncopy = () =>
    copy(text).then(
      () => fill(status, "Copied. Paste it into ", el("code", "git apply"), "."),
      (error) => fill(status, error.message),
    );
  const onsave = () => {
    saveFile(new Blob([text], { type: "text/x-diff" }), name);
    fill(status, "Apply it with ", el("code", `git apply ${name}`), ".");
  };
  return el(".row", button("Copy patch", oncopy), button("Download patch", onsave), status);
}

/** The patch as it is, so that a selection of it applies too. */
export function diffView(text) {
  const lines = text.replace(/^(#.*\n)+/, "").split(/(?<=\n)/);
  const line = (each) => el(`span${KINDS.find(([pattern]) => pattern.test(each))[1]}`, each);
  return el("pre.diff", { tabindex: 0, role: "group", "aria-label": "Patch" }, lines.map(line));
}
