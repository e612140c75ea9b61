/** Pictures from the file dialog, a drop or a paste. */

import { find } from "./dom.js";
import { attach } from "./draft.js";
import { showNotice } from "./notice.js";

/** @returns {void} */
export function startIntake() {
  const input = find("files", HTMLInputElement);
  find("attach", HTMLButtonElement).addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    attach([...(input.files ?? [])]);
    input.value = "";
  });

  document.addEventListener("paste", (event) => {
    const files = [...(event.clipboardData?.files ?? [])];
    // Office programs copy text together with a picture of it.
    if (files.length === 0 || event.clipboardData?.types.includes("text/rtf")) return;
    event.preventDefault();
    attach(files);
  });

  /** @type {(event: DragEvent) => boolean} */
  const isOurs = ({ dataTransfer, target }) =>
    Boolean(dataTransfer?.types.includes("Files")) && target !== find("folder", HTMLInputElement);
  document.addEventListener("dragover", (event) => {
    if (isOurs(event)) event.preventDefault();
    document.body.classList.toggle("dropping", isOurs(event));
  });
  document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  document.addEventListener("drop", (event) => {
    document.body.classList.remove("dropping");
    if (!isOurs(event)) return;
    event.preventDefault();
    const files = [...(event.dataTransfer?.files ?? [])];
    if (files.length > 0) attach(files);
    else showNotice("That drop held no file. Save the picture, or copy and paste it.");
  });
}
