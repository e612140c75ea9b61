//! Normalizing a tile and cutting it into patches.

use super::{Picture, Pixels, Size, Window, for_each_pixel};
use crate::{Buffer, Gpu, Result};

/// How a tile becomes rows of patches. `shaders/picture/patches.wgsl` gives the layout.
#[derive(Clone, Copy, Debug)]
pub struct Patches {
    /// Patches across and down, each a multiple of `merge`.
    pub grid: Size,
    /// Pixels along a side of a patch.
    pub side: u32,
    /// Patches are ordered by square groups with this many along a side.
    pub merge: u32,
    /// How many times each channel is repeated.
    pub frames: u32,
    /// A channel's value is `level * scale + offset`.
    pub scale: [f32; 3],
    /// See `scale`.
    pub offset: [f32; 3],
}

impl Patches {
    /// The size of the tile in pixels.
    pub fn tile_size(&self) -> Size {
        Size { width: self.grid.width * self.side, height: self.grid.height * self.side }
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

impl Picture {
    /// Writes the patches of the tile whose top left pixel is `origin` (x, y) to `output`, from its row `first_row` on.
    pub fn patches(
        &self,
        gpu: &Gpu,
        patches: &Patches,
        origin: [u32; 2],
        output: &Buffer,
        first_row: u32,
    ) -> Result<()> {
        let Patches { grid, side, merge, frames, scale, offset } = *patches;
        let source = match &self.pixels {
            Pixels::Device(source) => source,
            Pixels::Host(rgb) => &super::send(gpu, rgb, self.size.width, Window::whole(self.size))?,
        };
        let mut tile = Vec::new();
        for [red, green, blue] in [scale, offset] {
            tile.extend([red, green, blue, 0.0].map(f32::to_bits));
        }
        tile.extend([self.size.width, self.size.height, origin[0], origin[1], grid.width, grid.height]);
        tile.extend([side, merge, frames, first_row]);
        let tile = gpu.buffer_with("tile", &tile)?;
        let buffers = [("tile", &tile), ("source", source), ("output", output)];
        for_each_pixel(gpu, "picture/patches", patches.tile_size(), &buffers);
        Ok(())
    }
}
