//! Pictures on the GPU. Their sizes vary with each request, so these kernels run outside any plan.

mod filter;
mod patches;
mod resize;

use ocellus_shaders::Variant;

use crate::{Buffer, Commands, Gpu, Result};
pub use filter::Filter;
pub use patches::Patches;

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

/// An 8-bit RGB picture: rows of words with red in the lowest byte. The highest byte is ignored.
#[derive(Debug)]
pub struct Picture {
    size: Size,
    pixels: Buffer,
}

impl Picture {
    /// Uploads rows of RGB bytes.
    pub fn upload(gpu: &Gpu, size: Size, rgb: &[u8]) -> Result<Self> {
        let picture = Self::blank(gpu, size)?;
        // Widened a piece at a time, so that the host never holds a second copy of a large picture.
        const PIECE: usize = 1 << 18;
        for (piece, offset) in rgb.as_chunks::<3>().0.chunks(PIECE).zip((0..).step_by(4 * PIECE)) {
            let words: Vec<[u8; 4]> = piece.iter().map(|&[red, green, blue]| [red, green, blue, 0]).collect();
            gpu.write(&picture.pixels, offset, &words);
        }
        Ok(picture)
    }

    fn blank(gpu: &Gpu, size: Size) -> Result<Self> {
        let label = format!("a picture of {}x{} pixels", size.width, size.height);
        Ok(Self { size, pixels: gpu.buffer(&label, 4 * size.area())? })
    }

    /// Its size.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Reads it back as rows of RGB bytes.
    pub async fn download(&self, gpu: &Gpu) -> Result<Vec<u8>> {
        let words: Vec<[u8; 4]> = gpu.download(&self.pixels).await?;
        Ok(words.iter().take(self.size.area() as usize).flat_map(|&[red, green, blue, _]| [red, green, blue]).collect())
    }
}

/// Threads along each side of a workgroup.
const SIDE: u32 = 16;

/// Submits a kernel that has a thread for each pixel of `area`.
fn for_each_pixel(gpu: &Gpu, kernel: &'static str, area: Size, buffers: &[(&str, &Buffer)]) {
    let buffers: Vec<_> = buffers.iter().map(|(name, buffer)| (*name, buffer.0.as_entire_buffer_binding())).collect();
    let kernel = gpu.kernel(&Variant::of(kernel).number("SIDE", SIDE), &buffers);
    let mut commands = Commands::new(gpu);
    commands.dispatch([(&kernel, [area.width.div_ceil(SIDE), area.height.div_ceil(SIDE)])]);
    commands.send();
}
