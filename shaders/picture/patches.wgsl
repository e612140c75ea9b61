// Cuts a tile out of a picture, normalizes it, and writes a row for each patch, in the layout and the order
// that `Patches` in the plan crate describes. Outside the picture is black.
struct Tile {
    // value = level * scale + offset, for each channel.
    scale: vec4f,
    offset: vec4f,
    picture_size: vec2u,
    origin: vec2u,
    // Patches across and down.
    grid: vec2u,
    side: u32,
    merge: u32,
    // A video model sees a still picture this many times.
    frames: u32,
    first_row: u32,
    first_frame: u32,
    channels_last: u32,
}

@bind var<uniform> tile: Tile;
@bind var<storage> source: array<u32>;
@bind var<storage, read_write> output: array<f32>;

@compute @workgroup_size(SIDE, SIDE)
fn main(@builtin(global_invocation_id) at: vec3u) {
    if any(at.xy >= tile.grid * tile.side) {
        return;
    }
    let place = tile.origin + at.xy;
    var pixel = 0u;
    if all(place < tile.picture_size) {
        pixel = source[place.y * tile.picture_size.x + place.x];
    }
    let value = vec3f((vec3u(pixel) >> vec3u(0u, 8u, 16u)) & vec3u(255u)) * tile.scale.rgb + tile.offset.rgb;

    let cell = at.xy / tile.side;
    let block = cell / tile.merge;
    let inner = cell % tile.merge;
    let row = ((block.y * (tile.grid.x / tile.merge) + block.x) * tile.merge + inner.y) * tile.merge + inner.x;
    let area = tile.side * tile.side;
    let start = (tile.first_row + row) * 3u * tile.frames * area;
    let within = at.y % tile.side * tile.side + at.x % tile.side;
    for (var plane = 0u; plane < 3u * tile.frames; plane++) {
        if plane % tile.frames >= tile.first_frame {
            output[start + select(plane * area + within, 3u * within + plane, tile.channels_last != 0u)] = value[plane / tile.frames];
        }
    }
}
