import { test } from "node:test";

import { checkInChromium, install, serveFolder } from "./support.js";

test("a plain page", async (context) => {
  await checkInChromium(context, await serveFolder(context, install(context, "plain")));
});
