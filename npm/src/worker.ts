/** The worker's script. A worker of the caller's own imports it. */

import { describe } from "./error.js";
import { Host, hostAt } from "./host.js";
import { ADOPT, CONNECT, type FromWorker, type ToWorker } from "./protocol.js";
import { spoil } from "./runtime.js";

function post(message: FromWorker, transfer: ArrayBuffer[] = []): void {
  postMessage(message, { transfer });
}

/** No event tells a page that its worker was killed, but the worker's locks are released. */
async function holdLockForLife(announce: (lock: string) => void): Promise<void> {
  const lock = `ocellus-worker-${crypto.randomUUID()}`;
  await navigator.locks.request(lock, () => new Promise(() => announce(lock)));
}

// There are no locks on an insecure page, or where the site may store nothing.
const lifeLock = new Promise<string>((resolve) => void holdLockForLife(resolve).catch(() => undefined));

/** In a worker that the package has started, every message and every error is the engine's. */
function takeOverWorker(): Host {
  const host = new Host(post);
  const crash = (reason: string): void =>
    post({ type: "crash", message: `the Ocellus worker stopped (${reason}); create the engine again` });
  addEventListener("messageerror", () => crash("a message to it could not be read"));
  addEventListener("unhandledrejection", (event) => {
    if (host.isBroken) event.preventDefault();
    else crash(describe(event.reason));
  });
  addEventListener("error", (event) => {
    // The engine's stack or its memory has run out.
    if (event.error instanceof RangeError || event.error instanceof WebAssembly.RuntimeError) spoil(event.error);
    if (host.isBroken) event.preventDefault();
  });
  void lifeLock.then((lock) => post({ type: "alive", lock }));
  return host;
}

let ownHost: Host | undefined;

addEventListener("message", ({ data, ports: [port] }: MessageEvent<unknown>) => {
  if (data === CONNECT && port) {
    hostAt(port);
    void lifeLock.then((lock) => port.postMessage({ type: "alive", lock } satisfies FromWorker));
  } else if (data === ADOPT) {
    ownHost = takeOverWorker();
  } else {
    ownHost?.receive(data as ToWorker);
  }
});
