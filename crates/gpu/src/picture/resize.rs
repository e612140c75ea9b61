//! Resizing that equals Pillow 13's bit for bit.

use super::{Filter, Picture, Size, for_each_pixel};
use crate::{Gpu, Result};

impl Picture {
    /// The picture resampled to `size`, which has no zero side.
    pub fn resize(&self, gpu: &Gpu, size: Size, filter: Filter) -> Result<Self> {
        // Each pass rounds to 8 bits, so their order shows. Pillow starts with the vertical one
        // when the height loses pixels, and more than twice as many as the width does.
        let rows_lost = i64::from(self.size.height) - i64::from(size.height);
        let columns_lost = i64::from(self.size.width) - i64::from(size.width);
        let halfway = if rows_lost > (2 * columns_lost).max(0) {
            Size { height: size.height, ..self.size }
        } else {
            Size { width: size.width, ..self.size }
        };
        if halfway == self.size || halfway == size {
            return self.resize_one_axis(gpu, size, filter);
        }
        self.resize_one_axis(gpu, halfway, filter)?.resize_one_axis(gpu, size, filter)
    }

    fn resize_one_axis(&self, gpu: &Gpu, size: Size, filter: Filter) -> Result<Self> {
        let output = Self::blank(gpu, size)?;
        let vertical = size.height != self.size.height;
        let (from, to) = if vertical { (self.size.height, size.height) } else { (self.size.width, size.width) };
        let weights = filter.weights(from, to);
        let filters = gpu.buffer_with("resampling weights", &weights.entries)?;
        let job = [size.width, size.height, self.size.width, u32::from(vertical), weights.stride];
        let job = gpu.buffer_with("resampling pass", &job)?;
        let buffers = [("job", &job), ("source", &self.pixels), ("filters", &filters), ("output", &output.pixels)];
        for_each_pixel(gpu, "picture/resize", size, &buffers);
        Ok(output)
    }
}
