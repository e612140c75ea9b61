/**
 * Taking frames from a video file with the browser's own decoder. `ocellus run --video` takes the same ones.
 * This is JavaScript and imports nothing, because the page of `ocellus serve` loads it as it is.
 */

/** A time just after a frame's start shows that frame, however the browser rounds. */
const NUDGE_SECONDS = 0.001;

/**
 * Does `start`, and waits for the event that it causes.
 * @param {HTMLVideoElement} video
 * @param {string} event
 * @param {AbortSignal} signal
 * @param {() => void} start
 * @returns {Promise<void>}
 */
function until(video, event, signal, start) {
  const settled = new AbortController();
  /** @type {Promise<void>} */
  const outcome = new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const fault = "is no video that this browser can play, or is damaged; save it as MP4 (H.264) or WebM";
    video.addEventListener(event, () => resolve(), { signal: settled.signal });
    video.addEventListener("error", () => reject(new Error(fault)), { signal: settled.signal });
    signal.addEventListener("abort", () => reject(new Error("was not read to its end")), { signal: settled.signal });
    start();
  });
  return outcome.finally(() => settled.abort());
}

/**
 * An error's message completes a sentence about the file.
 * @param {Blob} file
 * @param {{ fps: number, maxFrames: number, maxSide: number }} sampling
 * @param {AbortSignal} signal
 * @returns {Promise<{ frames: OffscreenCanvas[], fps: number }>}
 */
export async function takeFrames(file, { fps, maxFrames, maxSide }, signal) {
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true, preload: "auto" });
  const url = URL.createObjectURL(file);
  /** @type {(time: number) => Promise<void>} */
  const seek = (time) => until(video, "seeked", signal, () => (video.currentTime = time));
  try {
    await until(video, "loadedmetadata", signal, () => (video.src = url));
    if (video.videoWidth === 0) throw new Error("has no picture that this browser can decode; save it as MP4 (H.264) or WebM");
    // A recording that a browser made does not state its length, which is found by going to its end.
    if (!Number.isFinite(video.duration)) await seek(Number.MAX_SAFE_INTEGER);
    const seconds = Number.isFinite(video.duration) ? video.duration : video.currentTime;
    const count = () => Math.max(1, Math.ceil((seconds - NUDGE_SECONDS) * fps));
    while (count() > Math.max(1, maxFrames)) fps /= 2;
    const scale = Math.min(1, maxSide / Math.max(video.videoWidth, video.videoHeight));
    const [width = 1, height = 1] = [video.videoWidth, video.videoHeight].map((side) => Math.max(1, Math.round(scale * side)));
    const frames = [];
    while (frames.length < count()) {
      await seek(frames.length / fps + NUDGE_SECONDS);
      const frame = new OffscreenCanvas(width, height);
      const context = frame.getContext("2d", { willReadFrequently: true });
      if (!context) throw new Error("cannot be drawn, since there is no 2D canvas here");
      context.imageSmoothingQuality = "high";
      context.drawImage(video, 0, 0, width, height);
      frames.push(frame);
    }
    return { frames, fps };
  } finally {
    // This frees the decoder.
    video.removeAttribute("src");
    video.load();
    URL.revokeObjectURL(url);
  }
}
