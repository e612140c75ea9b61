// Written from the Rust source by `UPDATE_TYPES=1 cargo test typescript`.

/** The engine's default limits. */
export const PICTURE_LIMITS = { picturePixels: 200000000, pictureBytes: 67108864, pictures: 64 };

/** How the files that the engine reads start, with a character for each byte. */
export const ENGINE_FORMATS = /^(?:\xff\xd8\xff|\x89PNG\x0d\x0a\x1a\x0a|RIFF....WEBP|GIF87a|GIF89a|BM|II\x2a\x00|II\x2b\x00|MM\x00\x2a|MM\x00\x2b)/s;

/** The HTTP status of each code of an error. */
export const STATUSES = {
  invalid_request: 400,
  unsupported_parameter: 400,
  invalid_image: 400,
  context_length_exceeded: 400,
  invalid_api_key: 401,
  access_denied: 403,
  not_found: 404,
  too_large: 413,
  invalid_checkpoint: 422,
  unsupported_model: 422,
  busy: 429,
  aborted: 499,
  gpu_failure: 500,
  internal_error: 500,
  io_error: 500,
  download_failed: 502,
  no_adapter: 503,
  device_lost: 503,
  shutting_down: 503,
  out_of_memory: 507,
};
