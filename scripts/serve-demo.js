/** Serves the built demo page: `node scripts/serve-demo.js PORT`. */

import path from "node:path";

import { isolate, listen, sendFile } from "./static-server.js";

const folders = { "/": path.join(import.meta.dirname, "../web/dist") };
const { origin } = await listen((request, response) => sendFile(folders, request, isolate(response)), Number(process.argv[2]));
console.log(`The demo is at ${origin}/`);
