import { STATUSES } from "./generated/constants.js";

/** Every failure. `docs/errors.md` lists the codes. */
export class OcellusError extends Error {
  constructor(
    /** Stable, such as `invalid_image`. */
    readonly code: string,
    /** The HTTP status that `ocellus serve` gives for the same failure. */
    readonly status: number,
    message: string,
  ) {
    super(message);
    this.name = code === "aborted" ? "AbortError" : "OcellusError";
  }
}

/** An error with one of the engine's codes. */
export function failure(code: keyof typeof STATUSES, message: string): OcellusError {
  return new OcellusError(code, STATUSES[code], message);
}

export function aborted(message = "cancelled by the caller"): OcellusError {
  return failure("aborted", message);
}

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function invalidRequest(message: string): OcellusError {
  return failure("invalid_request", message);
}
