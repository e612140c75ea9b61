import { ask } from "./ask.js";

await ask(undefined, { model: "/model" });
