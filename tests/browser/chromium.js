// How the tests start Chromium. scripts/test sets CHROMIUM and FAST_CHROMIUM.

export const chromiumArguments = [
  "--enable-unsafe-webgpu",
  "--disable-gpu-watchdog",
  "--disable-background-networking",
  "--disable-component-update",
  "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1 , EXCLUDE localhost",
  // Chromium will not start as root with its sandbox.
  ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
];

/** With these it has no GPU adapter. */
export const argumentsWithoutWebGpu = [...chromiumArguments.filter((word) => !word.includes("webgpu")), "--disable-gpu"];
