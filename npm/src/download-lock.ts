/** Has the tabs of a site take turns at loading a model, so that the later ones find it in the cache. */

/** A wait that is shorter than this is no news, since a load from the cache takes as long. */
const QUIET_MS = 3000;

/**
 * Resolves once no other tab is loading `model`, and keeps them waiting until `until` is aborted. It also resolves if
 * that comes first, and at once where there are no locks, as on an insecure page.
 */
export async function waitForOtherTabs(model: string, until: AbortSignal, warn: (text: string) => void): Promise<void> {
  const notice = setTimeout(() => warn("another tab is loading this model, so this one waits, and then reads it from the cache"), QUIET_MS);
  await new Promise<void>((proceed) => {
    const hold = (): Promise<unknown> => {
      proceed();
      return new Promise((release) => (until.aborted ? release(undefined) : until.addEventListener("abort", release)));
    };
    const request = async (): Promise<unknown> => navigator.locks.request(`ocellus-load-${model}`, { signal: until }, hold);
    request().catch(() => proceed());
  });
  clearTimeout(notice);
}
