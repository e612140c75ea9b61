//! Resizing, which gives the same bytes as on the host.

use ocellus_plan::{Pass, Resize, Result, Size, Window};

use super::{Picture, Pixels, for_each_pixel};
use crate::device::{Buffer, Gpu};

impl Picture {
    pub fn resized(&self, gpu: &Gpu, resize: &Resize) -> Result<Self> {
        match resize.passes(self.size) {
            (only, None) => self.resampled(gpu, &only),
            (first, Some(second)) => self.resampled(gpu, &first)?.resampled(gpu, &second),
        }
    }

    fn resampled(&self, gpu: &Gpu, pass: &Pass) -> Result<Self> {
        let size = pass.size_after(self.size);
        let output = super::allocate(gpu, size)?;
        let weights = pass.weights();
        let filters = gpu.buffer_with("resampling weights", &weights.entries)?;
        let run = |source: &Buffer, strip: Window| -> Result<()> {
            let area = pass.size_after(strip.size);
            let start = strip.origin[1] * size.width + strip.origin[0];
            let vertical = u32::from(pass.vertical);
            let job = [area.width, area.height, start, size.width, strip.size.width, vertical, weights.stride];
            let job = gpu.buffer_with("resampling pass", &job)?;
            let buffers = [("job", &job), ("source", source), ("filters", &filters), ("output", &output)];
            for_each_pixel(gpu, "picture/resize", area, &buffers);
            Ok(())
        };
        match &self.pixels {
            Pixels::Device(source) => run(source, Window::whole(self.size))?,
            Pixels::Host(rgb) => {
                for strip in strips(self.size, pass.vertical) {
                    run(&super::send(gpu, rgb, self.size.width, strip)?, strip)?;
                }
            }
        }
        Ok(Self { size, pixels: Pixels::Device(output) })
    }
}

/// Bands of whole columns for a vertical pass, or of whole rows.
fn strips(size: Size, vertical: bool) -> impl Iterator<Item = Window> {
    const STRIP_PIXELS: u32 = 4 << 20;
    let (lines, length) = if vertical { (size.width, size.height) } else { (size.height, size.width) };
    let step = (STRIP_PIXELS / length).max(1);
    (0..lines).step_by(step as usize).map(move |first| match (vertical, step.min(lines - first)) {
        (true, width) => Window { origin: [first, 0], size: Size { width, ..size } },
        (false, height) => Window { origin: [0, first], size: Size { height, ..size } },
    })
}
