//! Pictures on the GPU. Their sizes vary with each request, so these kernels run outside any plan.

mod patches;
mod resize;

use ocellus_plan::{Result, Rgb, Size, Window};
use ocellus_shaders::KernelKey;

use crate::device::{Buffer, Commands, Gpu};

/// An 8-bit RGB picture.
#[derive(Debug)]
pub(crate) struct Picture {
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
    pub fn upload(gpu: &Gpu, Rgb { size, bytes }: Rgb) -> Result<Self> {
        if size.area() > WHOLE_PIXELS {
            return Ok(Self { size, pixels: Pixels::Host(bytes) });
        }
        Ok(Self { size, pixels: Pixels::Device(send(gpu, &bytes, size.width, Window::whole(size))?) })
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
pub(crate) fn kernels() -> [KernelKey; 2] {
    ["picture/resize", "picture/patches"].map(variant)
}

fn variant(kernel: &'static str) -> KernelKey {
    KernelKey::of(kernel).number("SIDE", SIDE)
}

/// Submits a kernel that has a thread for each pixel of `area`.
fn for_each_pixel(gpu: &Gpu, kernel: &'static str, area: Size, buffers: &[(&str, &Buffer)]) {
    let kernel = gpu.kernel(&variant(kernel), buffers);
    let mut commands = Commands::new(gpu);
    commands.dispatch(&[(&kernel, [area.width.div_ceil(SIDE), area.height.div_ceil(SIDE)])]);
    commands.send();
}
