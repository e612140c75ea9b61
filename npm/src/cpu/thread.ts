/** The script of a worker that helps with the CPU's kernels. It posts whether it could start. */

import { type Assignment, help } from "./kernels.js";

addEventListener("message", ({ data }: MessageEvent<Assignment>) => {
  help(data, () => postMessage(true)).catch(() => postMessage(false));
});
