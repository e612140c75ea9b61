import { test } from "node:test";

import { checkInChromium, install, run, serveWith } from "./support.js";

test("Next.js's production build, with its default bundler", async (context) => {
  const app = install(context, "next", ["next@16", "react@19", "react-dom@19"]);
  run(app, "npx", "next", "build");
  await checkInChromium(context, await serveWith(context, app, "next", "start", "--hostname=127.0.0.1", "--port"));
});
