//! Resizing pictures and cutting them into patches. Their sizes vary with each request, so this is outside any plan.

mod filter;
mod patches;
mod resize;

use crate::{BufferId, Place, Result};
pub use filter::{Filter, FilterWeights};
pub use patches::Patches;
pub use resize::{Pass, PassOrder, Resize};

/// A size in pixels or in patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Across.
    pub width: u32,
    /// Down.
    pub height: u32,
}

impl Size {
    /// A square.
    pub fn square(side: u32) -> Self {
        Self { width: side, height: side }
    }

    /// Width times height.
    pub fn area(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }
}

/// A rectangle of a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Its top left pixel, as x and y.
    pub origin: [u32; 2],
    /// Its size.
    pub size: Size,
}

impl Window {
    /// All of a picture of this size.
    pub fn whole(size: Size) -> Self {
        Self { origin: [0, 0], size }
    }
}

/// A picture on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rgb {
    /// Its size.
    pub size: Size,
    /// Its rows, with a byte each for red, green and blue.
    pub bytes: Vec<u8>,
}

impl Rgb {
    /// The longest side that a picture may have. A filter then stays within the 65,535 loop iterations that Mesa's
    /// software adapter allows a thread, unless it shrinks the side to a few pixels.
    pub const LONGEST_SIDE: u32 = 100_000;

    /// The pixel in column `x` of row `y`. Outside the picture is black.
    pub fn pixel(&self, x: u32, y: u32) -> [u8; 3] {
        let is_inside = x < self.size.width && y < self.size.height;
        if is_inside { self.bytes.as_chunks().0[y as usize * self.size.width as usize + x as usize] } else { [0; 3] }
    }
}

/// A source picture, which has the number 0, and those that were made from it.
pub trait Pictures {
    /// Makes the picture with the next number from an earlier one.
    fn resize(&mut self, picture: usize, resize: &Resize) -> Result<()>;

    /// Writes the patches of the tile whose top left pixel is `origin` to `output`, from its row `first_row` on.
    fn cut(&self, picture: usize, origin: [u32; 2], patches: &Patches, output: BufferId, first_row: u32) -> Result<()>;
}

/// Pictures that stay on the host. Only their patches are given to `write`.
pub(crate) struct HostPictures<Write> {
    all: Vec<Rgb>,
    write: Write,
}

impl<Write> HostPictures<Write> {
    pub fn new(source: Rgb, write: Write) -> Self {
        Self { all: vec![source], write }
    }
}

impl<Write: Fn(Place, &[u8])> Pictures for HostPictures<Write> {
    fn resize(&mut self, picture: usize, resize: &Resize) -> Result<()> {
        self.all.push(self.all[picture].resized(resize));
        Ok(())
    }

    fn cut(&self, picture: usize, origin: [u32; 2], patches: &Patches, output: BufferId, first_row: u32) -> Result<()> {
        let start = 4 * u64::from(first_row) * u64::from(patches.width());
        let values = self.all[picture].patches(origin, patches);
        // Frames that stay lie at the start of each channel.
        let [kept, channel] =
            [patches.first_frame, patches.frames].map(|frames| (frames * patches.side.pow(2)) as usize);
        let piece = if kept == 0 { values.len() } else { channel };
        for (first, values) in (0..).step_by(piece).zip(values.chunks(piece)) {
            (self.write)(output.at(start + 4 * (first + kept) as u64), bytemuck::cast_slice(&values[kept..]));
        }
        Ok(())
    }
}
