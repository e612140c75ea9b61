import { test } from "node:test";

import { checkInChromium, gitUrl, install, lastCommit, run, serveFolder, serveWith } from "./support.js";

test("npm installs the last commit from a git URL", async (context) => {
  const app = install(context, "vite", ["vite@7"], `git+${gitUrl}#${lastCommit()}`);
  run(app, "node", "--input-type=module", "--eval", 'import { createEngine } from "ocellus";');
  run(app, "npx", "vite", "build");
  await checkInChromium(context, await serveFolder(context, `${app}/dist`));
  await checkInChromium(context, await serveWith(context, app, "vite", "--host=127.0.0.1", "--port"));
});
