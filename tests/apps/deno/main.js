/* global Deno */

import { ask } from "./ask.js";

await ask(Deno.args[0]);
