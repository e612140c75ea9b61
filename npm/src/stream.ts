/** Turns work that reports through a callback into something to `for await` over. */

import { aborted } from "./error.js";

/**
 * Starts `work` and resolves once it has pushed its first item, so that an early failure rejects here.
 * Leaving the iteration, or `signal`, aborts the signal that `work` was given.
 */
export async function streamOf<T>(
  work: (push: (item: T) => void, stop: AbortSignal) => Promise<unknown>,
  signal?: AbortSignal,
): Promise<AsyncIterable<T>> {
  const left = new AbortController();
  const items: T[] = [];
  let wake = (): void => undefined;
  const push = (item: T): void => {
    items.push(item);
    wake();
  };
  const done = work(push, signal ? AbortSignal.any([signal, left.signal]) : left.signal).then(() => false);

  /** Whether there is another item. It rejects with the work's failure once the items before it are taken. */
  const more = async (): Promise<boolean> => {
    if (items.length === 0) await Promise.race([done, new Promise<void>((resolve) => (wake = resolve))]);
    if (signal?.aborted) throw aborted();
    return items.length > 0;
  };
  await more();

  const iterator: AsyncIterableIterator<T> = {
    [Symbol.asyncIterator]: () => iterator,
    next: async () =>
      !left.signal.aborted && (await more()) ? { value: items.shift() as T } : { done: true, value: undefined },
    return: () => {
      left.abort();
      return Promise.resolve({ done: true, value: undefined });
    },
  };
  return iterator;
}
