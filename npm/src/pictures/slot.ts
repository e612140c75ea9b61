/** A picture's place in a request, and the limits on it. */

import { failure, type OcellusError } from "../error.js";
import { PICTURE_LIMITS } from "../generated/constants.js";
import type { Limits } from "../types.js";

export type PictureLimits = Pick<Limits, "picturePixels" | "pictureBytes" | "pictures">;

/** The engine checks these too, but by then the page would have fetched or copied the picture. */
export function pictureLimits(given: Partial<Limits> | undefined): PictureLimits {
  return {
    picturePixels: given?.picturePixels ?? PICTURE_LIMITS.picturePixels,
    pictureBytes: given?.pictureBytes ?? PICTURE_LIMITS.pictureBytes,
    pictures: given?.pictures ?? PICTURE_LIMITS.pictures,
  };
}

export class Slot {
  constructor(
    /** From 1. */
    readonly number: number,
    readonly limits: PictureLimits,
  ) {}

  /** `fault` completes a sentence about the picture. */
  invalid(fault: string): OcellusError {
    return failure("invalid_image", `picture ${this.number} ${fault}`);
  }

  tooLarge(fault: string): OcellusError {
    return failure("too_large", `picture ${this.number} is too large: ${fault}`);
  }

  checkBytes(bytes: number): void {
    const limit = this.limits.pictureBytes;
    if (bytes > limit) throw this.tooLarge(`its file has more than the limit of ${limit} bytes`);
  }

  checkPixels(width: number, height: number): void {
    const limit = this.limits.picturePixels;
    if (width * height > limit) {
      throw this.tooLarge(`it has ${width}x${height} pixels, and the limit is ${limit} pixels; scale it down`);
    }
  }
}
