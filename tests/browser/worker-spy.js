// Watches WebGPU inside the package's workers, from before their first line.

/* global spy */

function install() {
  const live = { buffers: new Set(), devices: new Set() };
  globalThis.spy = { submits: 0, buffers: 0, holdAt: Infinity };
  const after = (kind, name, change) => {
    const original = kind.prototype[name];
    kind.prototype[name] = function (...values) {
      return change(original.apply(this, values), this);
    };
  };
  after(GPUAdapter, "requestDevice", async (device) => (live.devices.add((spy.device = await device)), device));
  after(GPUDevice, "destroy", (_, device) => void live.devices.delete(device));
  after(GPUDevice, "createBuffer", (buffer) => (spy.buffers++, live.buffers.add(buffer), buffer));
  after(GPUBuffer, "destroy", (_, buffer) => void live.buffers.delete(buffer));
  after(GPUQueue, "submit", () => void spy.submits++);

  const hold = (waited) => (spy.submits < spy.holdAt ? waited : spy.hold().then(() => waited));
  after(GPUQueue, "onSubmittedWorkDone", hold);
  after(GPUBuffer, "mapAsync", hold);
  addEventListener("message", ({ data }) => {
    if (data.method !== "cancel" || spy.holdAt === Infinity) return;
    Object.assign(spy, { submitsAtCancel: spy.submits, holdAt: Infinity });
    // In a later task, so that the worker's own listener has heard it.
    setTimeout(spy.release);
  });

  const post = postMessage;
  globalThis.postMessage = (message) =>
    post({ ...message, spy: { buffers: spy.buffers, liveBuffers: live.buffers.size, liveDevices: live.devices.size } });
}

/** The source of a script that changes each shader's text, as a faulty compiler would. */
export const planted = (from, to) => `() => {
  const original = GPUDevice.prototype.createShaderModule;
  GPUDevice.prototype.createShaderModule = function (descriptor) {
    return original.call(this, { ...descriptor, code: descriptor.code.replace(${JSON.stringify(from)}, ${JSON.stringify(to)}) });
  };
}`;

/** Runs `script` first in each later worker. */
export async function prependToWorkers(page, script) {
  await page.route("**/package/worker.js", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ contentType: "text/javascript", body: `${script}\n${await response.text()}` });
  });
}

/** In each later worker, the global `spy` counts. In the page, `spy` has the counts of a worker's last message. */
export async function watchWorkers(page, script = "") {
  await prependToWorkers(page, `(${install})();\n${script}`);
  await page.evaluate(() => {
    globalThis.Worker = class extends Worker {
      constructor(...values) {
        super(...values);
        this.addEventListener("message", ({ data }) => (globalThis.spy = data.spy));
      }
    };
  });
}

/**
 * After so many more submissions the GPU seems busy, until the worker hears of a cancellation. So a tiny model stays
 * in one phase for as long as a test needs. Resolves to a function that waits until it is held there.
 */
export async function holdAfter(worker, submits) {
  await worker.evaluate((submits) => {
    const [reached, released] = [Promise.withResolvers(), Promise.withResolvers()];
    const hold = () => (reached.resolve(), released.promise);
    Object.assign(spy, { holdAt: spy.submits + submits, hold, reached: reached.promise, release: released.resolve });
  }, submits);
  return () => worker.evaluate(() => spy.reached);
}
