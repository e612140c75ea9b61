/* global chrome */

import { ask } from "./ask.js";

globalThis.askInPlace = (host) => ask(host, { model: chrome.runtime.getURL("model"), worker: false });
