/** What the caller's thread needs in Node.js and Bun. Only `server-side.ts` imports it. */

/// <reference types="node" />

export { readPicture } from "./picture.js";
export { startThread } from "./thread.js";
