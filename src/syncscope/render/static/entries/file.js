// The entry of the self-contained report, whose data is packed into the page.
import { onAddress } from "../common/address.js";
import { fill, problem } from "../common/dom.js";
import { mountFrame } from "../common/frame.js";
import { showReport } from "../report/report.js";

function unpack(id) {
  const packed = document.getElementById(id);
  if (!packed) return null;
  const text = atob(packed.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const frame = mountFrame();
try {
  const overview = await unpack("overview");
  frame.name(overview.name);
  const show = () => showReport(frame.main, overview, { view: async (trace) => unpack(`view-${trace}`) });
  onAddress(show);
  show();
} catch (error) {
  fill(frame.main, problem(`This report cannot be shown; the file may be damaged. ${error.message}`));
}
