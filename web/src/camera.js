/** A picture from the camera, which is on only while its dialog is open. */

import { find } from "./dom.js";
import { attach } from "./draft.js";
import { explain } from "./errors.js";
import { showNotice } from "./notice.js";
import { encode } from "./pictures.js";

const WANTED = { video: { facingMode: "environment", width: 1280 } };

/** @type {Record<string, string>} */
const REFUSALS = {
  NotAllowedError: "This page may not use the camera. Allow it in the browser's site settings.",
  NotFoundError: "This device has no camera.",
  NotReadableError: "The camera did not start. Another program may be using it.",
};

/** @returns {void} */
export function startCamera() {
  const button = find("open-camera", HTMLButtonElement);
  const dialog = find("camera", HTMLDialogElement);
  const video = find("viewfinder", HTMLVideoElement);
  // An insecure page has no cameras.
  button.hidden = !("mediaDevices" in navigator);

  let asking = false;
  button.addEventListener("click", async () => {
    if (asking) return;
    asking = true;
    showNotice("");
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia(WANTED);
      dialog.showModal();
    } catch (error) {
      showNotice((error instanceof Error && REFUSALS[error.name]) || explain(error));
    }
    asking = false;
  });

  find("shutter", HTMLButtonElement).addEventListener("click", () => {
    if (video.readyState < video.HAVE_CURRENT_DATA) return;
    const photo = encode(video, video.videoWidth, video.videoHeight, "image/jpeg");
    attach([photo.then((blob) => new File([blob], "Camera picture", { type: blob.type }))]);
    dialog.close();
  });

  dialog.addEventListener("close", () => {
    if (video.srcObject instanceof MediaStream) for (const track of video.srcObject.getTracks()) track.stop();
    video.srcObject = null;
  });
}
