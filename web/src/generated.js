// Written from the Rust source by `UPDATE_TYPES=1 cargo test typescript`.

/** The engine's default limits. */
export const PICTURE_LIMITS = { picturePixels: 200000000, pictureBytes: 67108864, pictures: 64 };

/** How the files that the engine reads start, with a character for each byte. */
export const ENGINE_FORMATS = /^(?:\xff\xd8\xff|\x89PNG\x0d\x0a\x1a\x0a|RIFF....WEBP|GIF87a|GIF89a|BM|II\x2a\x00|II\x2b\x00|MM\x00\x2a|MM\x00\x2b)/s;

/** How TIFF files start, with a character for each byte. */
export const TIFF = /^(?:II\x2a\x00|II\x2b\x00|MM\x00\x2a|MM\x00\x2b)/s;
