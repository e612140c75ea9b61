/** A video file in a request, as the frames that the engine takes. */

import { describe, failure, invalidRequest } from "../error.js";
import type { VideoSampling } from "../types.js";
import { isRecord, kindOf } from "../values.js";
import { takeFrames } from "./frames.js";

export interface VideoFile {
  source: string | Blob;
  /** The rate to sample it at, if not the checkpoint's. */
  fps: number | undefined;
  detail: unknown;
}

/** The file that a part of a message names, unless that part is something else or has its frames already. */
export function videoFileOf(part: Record<string, unknown>): VideoFile | undefined {
  if (part.type !== "video_url" && (part.type !== "video" || Array.isArray(part.video))) return undefined;
  const given = part[part.type];
  const { url, fps, detail } = { ...part, ...(isRecord(given) && kindOf(given) === "Object" ? given : { url: given }) } as typeof part;
  if (!["String", "URL", "Blob", "File"].includes(kindOf(url))) {
    throw invalidRequest(`a video has the type ${kindOf(url)}; give a URL, a Blob, a File or a list of frames`);
  }
  if (fps != null && !(typeof fps === "number" && fps > 0 && Number.isFinite(fps))) {
    throw invalidRequest("a video's `fps` must be a number above 0");
  }
  return { source: kindOf(url) === "URL" ? String(url) : (url as string | Blob), fps: fps ?? undefined, detail };
}

/** The whole file, because a browser cannot seek in one whose server does not send ranges. */
async function download(url: string, signal: AbortSignal): Promise<Blob> {
  try {
    const response = await fetch(url, { signal });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return await response.blob();
  } catch (error) {
    throw new Error(`could not be fetched (${describe(error)}); check the URL, and that its server allows this origin`, { cause: error });
  }
}

/** The `video` part for a file. `number` counts the request's files from 1. */
export async function sample(file: VideoFile, number: number, sampling: VideoSampling | null, stop: AbortSignal): Promise<object> {
  if (!sampling) throw invalidRequest("this model reads only text, and the request has a video");
  if (typeof document === "undefined") {
    throw invalidRequest('only a page can decode a video file; in a worker or on a server, give its frames in a part of the type "video"');
  }
  try {
    const blob = typeof file.source === "string" ? await download(file.source, stop) : file.source;
    const { frames, fps } = await takeFrames(blob, { ...sampling, fps: file.fps ?? sampling.fps }, stop);
    return { type: "video", video: frames, fps, detail: file.detail };
  } catch (error) {
    stop.throwIfAborted();
    throw failure("invalid_image", `video ${number} ${describe(error)}`);
  }
}
