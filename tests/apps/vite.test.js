import { test } from "node:test";

import { checkInChromium, checkWithThreads, install, run, serveWith } from "./support.js";

// Their dev servers pre-bundle a dependency in different ways.
for (const version of [5, 7, 8]) {
  test(`Vite ${version}`, async (context) => {
    const app = install(context, "vite", [`vite@${version}`]);
    await context.test("its production build", async (context) => {
      run(app, "npx", "vite", "build");
      await checkWithThreads(context, `${app}/dist`);
    });
    for (const base of ["", "/under"]) {
      await context.test(`its dev server, at ${base}/`, async (context) => {
        const origin = await serveWith(context, app, "vite", `--base=${base}/`, "--host=127.0.0.1", "--port");
        await checkInChromium(context, origin + base);
      });
    }
  });
}
