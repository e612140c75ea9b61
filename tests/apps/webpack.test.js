import { test } from "node:test";

import { checkWithThreads, install, run } from "./support.js";

test("webpack's production build", async (context) => {
  const app = install(context, "webpack", ["webpack@5", "webpack-cli@7"]);
  run(app, "npx", "webpack", "--mode=production");
  await checkWithThreads(context, app);
});
