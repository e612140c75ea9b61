import { ask } from "./ask.js";

const scripts = trustedTypes.createPolicy("ocellus", { createScriptURL: () => "/node_modules/ocellus/dist/worker.js" });
const worker = () => new Worker(scripts.createScriptURL(""), { type: "module" });
await ask(undefined, { worker });
