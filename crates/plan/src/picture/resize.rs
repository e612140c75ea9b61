//! Resizing that equals Pillow's bit for bit.

use std::ops::Range;

use super::{Filter, FilterWeights, Rgb, Size, Window};

/// How a picture is resized.
#[derive(Clone, Copy, Debug)]
pub struct Resize {
    /// The size that the whole picture would get. No side is 0.
    pub size: Size,
    /// The part of that which is computed and kept.
    pub window: Window,
    /// The resampling filter.
    pub filter: Filter,
    /// Which pass comes first.
    pub order: PassOrder,
}

/// Each pass rounds to 8 bits, so their order shows in a model's answer. A family takes that of its reference.
#[derive(Clone, Copy, Debug, Default)]
pub enum PassOrder {
    /// The vertical pass comes first when the height loses pixels, and more than twice as many as the width does.
    #[default]
    Pillow13,
    /// The horizontal pass comes first, unless the height shrinks and is over 100 times the width.
    Pillow12,
}

/// Resampling along one axis.
#[derive(Clone, Debug)]
pub struct Pass {
    /// Whether that axis runs down.
    pub vertical: bool,
    from: u32,
    to: u32,
    kept: Range<u32>,
    filter: Filter,
}

impl Resize {
    /// Resizes the whole picture.
    pub fn to(size: Size, filter: Filter) -> Self {
        Self { size, window: Window::whole(size), filter, order: PassOrder::default() }
    }

    /// The pass that a picture of the size `from` goes through first, and the second one if that changes anything.
    pub fn passes(&self, from: Size) -> (Pass, Option<Pass>) {
        let Self { size, window: Window { origin: [left, top], size: kept }, filter, order } = *self;
        let across = Pass { vertical: false, from: from.width, to: size.width, kept: left..left + kept.width, filter };
        let down = Pass { vertical: true, from: from.height, to: size.height, kept: top..top + kept.height, filter };
        let lost = |pass: &Pass| i64::from(pass.from) - i64::from(pass.to);
        let starts_down = match order {
            PassOrder::Pillow13 => lost(&down) > (2 * lost(&across)).max(0),
            PassOrder::Pillow12 => lost(&down) > 0 && u64::from(from.height) > 100 * u64::from(from.width),
        };
        let (first, second) = if starts_down { (down, across) } else { (across, down) };
        let is_idle = |pass: &Pass| pass.from == pass.to && pass.kept == (0..pass.to);
        if is_idle(&first) { (second, None) } else { (first, Some(second).filter(|pass| !is_idle(pass))) }
    }
}

impl Pass {
    /// The size that it gives a picture, or a strip of whole lines of one.
    pub fn size_after(&self, size: Size) -> Size {
        let length = self.kept.len() as u32;
        if self.vertical { Size { height: length, ..size } } else { Size { width: length, ..size } }
    }

    /// Its weights.
    pub fn weights(&self) -> FilterWeights {
        self.filter.weights(self.from, self.to, self.kept.clone())
    }
}

impl Rgb {
    /// The resized picture.
    pub fn resized(&self, resize: &Resize) -> Self {
        match resize.passes(self.size) {
            (only, None) => self.resampled(&only),
            (first, Some(second)) => self.resampled(&first).resampled(&second),
        }
    }

    fn resampled(&self, pass: &Pass) -> Self {
        let size = pass.size_after(self.size);
        let FilterWeights { entries, stride } = pass.weights();
        let source = self.bytes.as_chunks::<3>().0;
        let width = self.size.width as usize;
        let mut bytes = Vec::with_capacity(3 * size.area() as usize);
        for y in 0..size.height as usize {
            for x in 0..size.width as usize {
                let (position, line_start, step) = if pass.vertical { (y, x, width) } else { (x, y * width, 1) };
                let entry = &entries[position * stride as usize..];
                let mut at = line_start + entry[0] as usize * step;
                let [mut red, mut green, mut blue] = [1 << 21; 3];
                for weight in &entry[2..2 + entry[1] as usize] {
                    let pixel = source[at];
                    red += i32::from(pixel[0]) * weight;
                    green += i32::from(pixel[1]) * weight;
                    blue += i32::from(pixel[2]) * weight;
                    at += step;
                }
                bytes.extend_from_slice(&[red, green, blue].map(|sum| (sum >> 22).clamp(0, 255) as u8));
            }
        }
        Self { size, bytes }
    }
}
