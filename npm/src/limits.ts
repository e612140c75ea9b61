/** Asking a browser only for the limits that it knows. */

interface DeviceDescriptor {
  requiredLimits?: Record<string, number>;
}

interface Adapter {
  limits: object;
  requestDevice: (this: Adapter, descriptor?: DeviceDescriptor) => Promise<unknown>;
}

/**
 * wgpu names every limit of today's WebGPU when it asks for a device, and a browser refuses a name that it does not
 * know: Firefox 150 and Chrome 132 lack four. This changes `requestDevice` in the realm that runs the engine, and only for such a name.
 */
export function dropUnknownLimits(): void {
  const prototype = (globalThis as { GPUAdapter?: { prototype: Adapter } }).GPUAdapter?.prototype;
  if (!prototype) return;
  const { requestDevice } = prototype;
  prototype.requestDevice = function (descriptor) {
    const known = Object.entries(descriptor?.requiredLimits ?? {}).filter(([name]) => name in this.limits);
    return requestDevice.call(this, { ...descriptor, requiredLimits: Object.fromEntries(known) });
  };
}
