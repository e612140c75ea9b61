//! Resizing that equals Pillow 13's bit for bit.

use std::ops::Range;

use super::{Filter, Picture, Pixels, Size, Window, for_each_pixel};
use crate::{Buffer, Gpu, Result};

/// One axis of a resize: from this length to that, keeping some of the result.
struct Axis {
    vertical: bool,
    from: u32,
    to: u32,
    kept: Range<u32>,
}

impl Picture {
    /// The picture resampled to `size`, which has no zero side.
    pub fn resize(&self, gpu: &Gpu, size: Size, filter: Filter) -> Result<Self> {
        self.resize_and_crop(gpu, size, Window::whole(size), filter)
    }

    /// The part within `window` of the picture resampled to `size`. Only that part is computed.
    pub fn resize_and_crop(&self, gpu: &Gpu, size: Size, window: Window, filter: Filter) -> Result<Self> {
        let [left, top] = window.origin;
        let across =
            Axis { vertical: false, from: self.size.width, to: size.width, kept: left..left + window.size.width };
        let down =
            Axis { vertical: true, from: self.size.height, to: size.height, kept: top..top + window.size.height };
        // Each pass rounds to 8 bits, so their order shows. Pillow starts with the vertical one
        // when the height loses pixels, and more than twice as many as the width does.
        let lost = |axis: &Axis| i64::from(axis.from) - i64::from(axis.to);
        let (first, second) = if lost(&down) > (2 * lost(&across)).max(0) { (down, across) } else { (across, down) };
        let idle = |axis: &Axis| axis.from == axis.to && axis.kept == (0..axis.to);
        match (idle(&first), idle(&second)) {
            (true, _) => self.resample(gpu, &second, filter),
            (_, true) => self.resample(gpu, &first, filter),
            _ => self.resample(gpu, &first, filter)?.resample(gpu, &second, filter),
        }
    }

    fn resample(&self, gpu: &Gpu, axis: &Axis, filter: Filter) -> Result<Self> {
        let with_length = |size: Size, length| {
            if axis.vertical { Size { height: length, ..size } } else { Size { width: length, ..size } }
        };
        let size = with_length(self.size, axis.kept.len() as u32);
        let output = super::allocate(gpu, size)?;
        let weights = filter.weights(axis.from, axis.to, axis.kept.clone());
        let filters = gpu.buffer_with("resampling weights", &weights.entries)?;
        let run = |source: &Buffer, strip: Window| -> Result<()> {
            let (area, [left, top]) = (with_length(strip.size, axis.kept.len() as u32), strip.origin);
            let (start, vertical) = (top * size.width + left, u32::from(axis.vertical));
            let job = [area.width, area.height, start, size.width, strip.size.width, vertical, weights.stride];
            let job = gpu.buffer_with("resampling pass", &job)?;
            let buffers = [("job", &job), ("source", source), ("filters", &filters), ("output", &output)];
            for_each_pixel(gpu, "picture/resize", area, &buffers);
            Ok(())
        };
        match &self.pixels {
            Pixels::Device(source) => run(source, Window::whole(self.size))?,
            Pixels::Host(rgb) => {
                for strip in strips(self.size, axis.vertical) {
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
