//! Normalizing a tile and cutting it into patches.

use ocellus_plan::{Patches, Result, Window};

use super::{Picture, Pixels, for_each_pixel};
use crate::device::{Buffer, Gpu};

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
        let Patches { grid, side, merge, frames, first_frame, channels_last, scale, offset } = *patches;
        let source = match &self.pixels {
            Pixels::Device(source) => source,
            Pixels::Host(rgb) => &super::send(gpu, rgb, self.size.width, Window::whole(self.size))?,
        };
        let mut tile = Vec::new();
        for [red, green, blue] in [scale, offset] {
            tile.extend([red, green, blue, 0.0].map(f32::to_bits));
        }
        tile.extend([self.size.width, self.size.height, origin[0], origin[1], grid.width, grid.height]);
        tile.extend([side, merge, frames, first_row, first_frame, channels_last.into(), 0, 0]);
        let tile = gpu.buffer_with("tile", &tile)?;
        let buffers = [("tile", &tile), ("source", source), ("output", output)];
        for_each_pixel(gpu, "picture/patches", patches.tile_size(), &buffers);
        Ok(())
    }
}
