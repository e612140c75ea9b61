/**
 * The root package's `prepare`. npm runs it when another project installs this one, where it has to build, and also
 * for `npm ci` and `npm install` here, where it must not.
 */

import { execFileSync, spawnSync } from "node:child_process";
import { realpathSync } from "node:fs";
import path from "node:path";

const root = realpathSync(path.join(import.meta.dirname, ".."));
const { npm_config_local_prefix: project, INIT_CWD: start, npm_command: command } = process.env;
const within = `${realpathSync(project ?? start ?? root)}${path.sep}`.startsWith(root + path.sep);

/**
 * On Windows, `bash` is absent from PATH or is WSL's, which would build with another system's tools.
 * @returns {string} there, the one that comes with Git
 */
function bash() {
  if (process.platform !== "win32") return "bash";
  const gitCore = execFileSync("git", ["--exec-path"], { encoding: "utf8" }).trim();
  return path.join(gitCore, "../../../bin/bash.exe");
}

if (!within || command === "pack") {
  // The other project's settings, such as --omit=dev or --global, are not for the npm commands of this build.
  const theirs = /^npm_config_(local_prefix|global|location|omit|production|workspaces?)$/i;
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !theirs.test(name)));
  const { status, error } = spawnSync(bash(), ["scripts/build", "web"], { cwd: root, env, stdio: ["ignore", 2, 2] });
  if (error) console.error(`error: building Ocellus needs bash (${error.message})`);
  process.exitCode = status ?? 1;
}
