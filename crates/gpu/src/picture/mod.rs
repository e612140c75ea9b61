//! Pictures on the GPU. Their sizes vary with each request, so these kernels run outside any plan.

mod filter;
mod patches;
mod resize;

use ocellus_shaders::KernelKey;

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

/// An 8-bit RGB picture.
#[derive(Debug)]
pub struct Picture {
    size: Size,
    pixels: Pixels,
}

#[derive(Debug)]
enum Pixels {
    /// Rows of words with red in the lowest byte. The highest byte is ignored.
    Device(Buffer),
    /// Rows of RGB bytes of a large picture, which reach the GPU in strips when it is resized.
    Host(Vec<u8>),
}

/// The most pixels that are uploaded whole: half of WebGPU's default binding limit.
const WHOLE_PIXELS: u64 = 16 << 20;

impl Picture {
    /// The longest side that a picture may have. A filter then stays within the 65,535 loop iterations
    /// that Mesa's software adapter allows a thread, unless it shrinks the side to a few pixels.
    pub const LONGEST_SIDE: u32 = 100_000;

    /// Takes rows of RGB bytes.
    pub fn upload(gpu: &Gpu, size: Size, rgb: Vec<u8>) -> Result<Self> {
        if size.area() > WHOLE_PIXELS {
            return Ok(Self { size, pixels: Pixels::Host(rgb) });
        }
        Ok(Self { size, pixels: Pixels::Device(send(gpu, &rgb, size.width, Window::whole(size))?) })
    }

    /// Its size.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Reads it back as rows of RGB bytes.
    pub async fn download(&self, gpu: &Gpu) -> Result<Vec<u8>> {
        let words: Vec<[u8; 4]> = match &self.pixels {
            Pixels::Device(buffer) => gpu.download(buffer).await?,
            Pixels::Host(rgb) => return Ok(rgb.clone()),
        };
        Ok(words.iter().take(self.size.area() as usize).flat_map(|&[red, green, blue, _]| [red, green, blue]).collect())
    }
}

fn allocate(gpu: &Gpu, size: Size) -> Result<Buffer> {
    gpu.buffer(&format!("a picture of {}x{} pixels", size.width, size.height), size.area().saturating_mul(4))
}

/// Uploads a window of rows of `width` RGB pixels, widening a piece at a time so that the host holds no second copy.
fn send(gpu: &Gpu, rgb: &[u8], width: u32, Window { origin: [left, top], size }: Window) -> Result<Buffer> {
    const PIECE_PIXELS: usize = 1 << 18;
    let (buffer, mut piece, mut offset) = (allocate(gpu, size)?, Vec::new(), 0);
    let mut rows =
        rgb.as_chunks::<3>().0.chunks(width as usize).skip(top as usize).take(size.height as usize).peekable();
    while let Some(row) = rows.next() {
        piece.extend(
            row[left as usize..][..size.width as usize].iter().map(|&[red, green, blue]| [red, green, blue, 0]),
        );
        if piece.len() >= PIECE_PIXELS || rows.peek().is_none() {
            gpu.write(&buffer, offset, &piece);
            offset += 4 * piece.len() as u64;
            piece.clear();
        }
    }
    Ok(buffer)
}

/// Threads along each side of a workgroup.
const SIDE: u32 = 16;

/// Both kernels, which have no parameter but [`SIDE`].
pub(crate) const KERNELS: [&str; 2] = ["picture/resize", "picture/patches"];

pub(crate) fn variant(kernel: &'static str) -> KernelKey {
    KernelKey::of(kernel).number("SIDE", SIDE)
}

/// Submits a kernel that has a thread for each pixel of `area`.
fn for_each_pixel(gpu: &Gpu, kernel: &'static str, area: Size, buffers: &[(&str, &Buffer)]) {
    let buffers: Vec<_> = buffers.iter().map(|(name, buffer)| (*name, buffer.0.as_entire_buffer_binding())).collect();
    let kernel = gpu.kernel(&variant(kernel), &buffers);
    let mut commands = Commands::new(gpu);
    commands.dispatch([(&kernel, [area.width.div_ceil(SIDE), area.height.div_ceil(SIDE)])]);
    commands.send();
}
