//! Normalizing a tile and cutting it into patches.

use super::{Rgb, Size};

/// How a tile becomes rows of patches. A row is laid out `[channel][frame][y][x]`, like a patch convolution's weights.
///
/// The rows are ordered by square groups of patches, row by row both outside and inside a group. So the rows that a
/// projector joins are adjacent, and joining them needs no operation.
#[derive(Clone, Copy, Debug)]
pub struct Patches {
    /// Patches across and down, each a multiple of `merge`.
    pub grid: Size,
    /// Pixels along a side of a patch.
    pub side: u32,
    /// Patches along a side of a group.
    pub merge: u32,
    /// How many times each channel is repeated.
    pub frames: u32,
    /// The frames before this one are left as they are, since they come from other pictures.
    pub first_frame: u32,
    /// Whether a row is laid out `[y][x][channel]` instead. It has one frame then.
    pub channels_last: bool,
    /// A channel's value is `level * scale + offset`.
    pub scale: [f32; 3],
    /// See `scale`.
    pub offset: [f32; 3],
}

impl Patches {
    /// Those of one frame, whose values are the levels as they are.
    pub fn plain(grid: Size, side: u32, merge: u32) -> Self {
        Self { grid, side, merge, frames: 1, first_frame: 0, channels_last: false, scale: [1.0; 3], offset: [0.0; 3] }
    }

    /// The size of the tile in pixels.
    pub fn tile_size(&self) -> Size {
        Size { width: self.grid.width * self.side, height: self.grid.height * self.side }
    }

    /// The values in a row.
    pub fn width(&self) -> u32 {
        3 * self.frames * self.side * self.side
    }

    /// For each output row, the index that its patch has in plain row-major order.
    pub fn order(&self) -> Vec<u32> {
        let (across, merge) = (self.grid.width, self.merge);
        let patch = |row: u32| {
            let (group, inner) = (row / (merge * merge), row % (merge * merge));
            let (top, left) = (group / (across / merge) * merge, group % (across / merge) * merge);
            (top + inner / merge) * across + left + inner % merge
        };
        (0..across * self.grid.height).map(patch).collect()
    }
}

impl Rgb {
    /// The rows of patches of the tile whose top left pixel is `origin`, with all their frames.
    pub fn patches(&self, origin: [u32; 2], patches: &Patches) -> Vec<f32> {
        let Patches { grid, side, frames, scale, offset, .. } = *patches;
        let mut values = Vec::new();
        for patch in patches.order() {
            let left = origin[0] + patch % grid.width * side;
            let top = origin[1] + patch / grid.width * side;
            let value = |channel: u32, at: u32| {
                let (level, channel) = (self.pixel(left + at % side, top + at / side), channel as usize);
                f32::from(level[channel]) * scale[channel] + offset[channel]
            };
            if patches.channels_last {
                values.extend((0..3 * side * side).map(|at| value(at % 3, at / 3)));
                continue;
            }
            for plane in 0..3 * frames {
                values.extend((0..side * side).map(|at| value(plane / frames, at)));
            }
        }
        values
    }
}
