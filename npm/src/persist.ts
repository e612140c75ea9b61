/** Asking the browser not to evict the cache. */

let asked = false;

async function ask(): Promise<void> {
  if (!(await navigator.storage.persisted())) await navigator.storage.persist();
}

/** Asks once in a page's life. Firefox puts the question to the user, so nothing waits for the answer. */
export function askToPersist(): void {
  if (asked) return;
  asked = true;
  // A worker or an insecure page cannot ask, and the cache works without it.
  ask().catch(() => undefined);
}
