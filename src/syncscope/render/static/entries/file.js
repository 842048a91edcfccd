// The entry of the self-contained report, whose data is packed into the page.
import { onAddress } from "../common/address.js";
import { fill, problem } from "../common/dom.js";
import { mountFrame } from "../common/frame.js";
import { unpack } from "../common/packed.js";
import { showReport } from "../report/report.js";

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
