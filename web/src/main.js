/** The demo page. docs/demo.md says what each module does. */

import { backend } from "./backend.js";
import { startBenchmark } from "./benchmark.js";
import { startCamera } from "./camera.js";
import { startChat } from "./chat.js";
import { write } from "./dom.js";
import { startIntake } from "./intake.js";
import { startPicker } from "./picker.js";
import { showSamples } from "./samples.js";
import { startSearch } from "./search.js";
import { startServerPanel } from "./server.js";

startChat(backend.native ? startServerPanel() : startPicker());
startIntake();
startCamera();
startSearch();
if (backend.diagnostics) startBenchmark(backend.diagnostics);
showSamples();
write("gpu-note", await backend.gpuNote());
