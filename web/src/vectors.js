/** The vectors of photos, kept in IndexedDB so that a folder is read only once. A site that may store nothing keeps none. */

const DATABASE = "ocellus-demo-vectors";
const STORE = "vectors";

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function settled(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @type {Promise<IDBDatabase> | undefined} */
let opened;

/** @returns {Promise<IDBDatabase>} */
async function open() {
  const request = indexedDB.open(DATABASE);
  request.onupgradeneeded = () => request.result.createObjectStore(STORE);
  return settled(request);
}

/**
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<T>} work
 * @returns {Promise<T | undefined>} nothing, if the store fails
 */
async function inStore(mode, work) {
  try {
    const database = await (opened ??= open());
    return await settled(work(database.transaction(STORE, mode).objectStore(STORE)));
  } catch {
    return undefined;
  }
}

/** @type {(model: string, file: File) => string[]} */
const keyOf = (model, file) => [model, file.webkitRelativePath || file.name];
/** @type {(file: File) => string} */
const versionOf = ({ size, lastModified }) => `${size} ${lastModified}`;

/**
 * @param {string} model
 * @param {File} file
 * @returns {Promise<Float32Array | undefined>} nothing, if the file is new or has changed
 */
export async function recallVector(model, file) {
  const entry = await inStore("readonly", (store) => store.get(keyOf(model, file)));
  return entry?.version === versionOf(file) ? entry.vector : undefined;
}

/**
 * @param {string} model
 * @param {File} file
 * @param {Float32Array} vector
 * @returns {Promise<boolean>} whether it was stored
 */
export async function keepVector(model, file, vector) {
  const entry = { version: versionOf(file), vector };
  return (await inStore("readwrite", (store) => store.put(entry, keyOf(model, file)))) !== undefined;
}

/** @returns {Promise<void>} */
export async function forgetVectors() {
  await inStore("readwrite", (store) => store.clear());
}
