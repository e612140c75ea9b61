//! Resizing against Pillow's output, and patching against the host's.

use std::rc::Rc;

use ocellus_gpu::*;
use ocellus_plan::*;

use crate::case::{Case, assert_close};

/// The picture of `scripts/reference/resize.py`: noise with many extremes, so that filters overshoot.
fn noise(size: Size) -> Rgb {
    let level = |index: u32| ((index.wrapping_mul(index).wrapping_mul(2_654_435_761) >> 23) as i32 - 128).clamp(0, 255);
    Rgb { size, bytes: (0..3 * size.area() as u32).map(|index| level(index) as u8).collect() }
}

/// The resized picture's bytes, which the GPU and the host must agree on.
async fn resized(gpu: &Rc<Gpu>, source: &Rgb, resize: Resize) -> Vec<u8> {
    // Patches of one pixel are the picture's bytes as numbers.
    let patches = Patches::plain(resize.window.size, 1, 1);
    let count = 3 * resize.window.size.area() as u32;
    let mut case = Case::new(gpu.tuning(), Form::Rows, 0);
    let output = case.blank(count);
    let loaded = case.load(gpu).await;
    for backend in [&loaded.gpu, &loaded.interpreter] {
        let mut pictures = backend.pictures(source.clone()).unwrap();
        pictures.resize(0, &resize).unwrap();
        pictures.cut(1, [0, 0], &patches, output, 0).unwrap();
    }
    let [on_gpu, on_host] = loaded.read::<f32>(output, count as usize).await;
    assert!(on_gpu == on_host, "{resize:?}");
    on_gpu.into_iter().map(|level| level as u8).collect()
}

gpu_test! { fn resizing_equals_pillow(gpu) {
    let files = [
        (PassOrder::Pillow13, include_str!("../../../../tests/fixtures/resize.txt")),
        (PassOrder::Pillow12, include_str!("../../../../tests/fixtures/resize-pillow-12.txt")),
    ];
    let cases = files.into_iter().flat_map(|(order, text)| text.lines().skip(1).map(move |line| (order, line)));
    assert!(cases.clone().count() > 150);
    for (order, line) in cases {
        let (name, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<u32> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
        let [from, to] = [0, 2].map(|at| Size { width: numbers[at], height: numbers[at + 1] });
        let filter = match name {
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            _ => Filter::Lanczos,
        };
        let source = noise(from);
        let whole = resized(gpu, &source, Resize { order, ..Resize::to(to, filter) }).await;
        assert_eq!(crc32fast::hash(&whole), numbers[4], "{line}");

        let [left, top] = [to.width / 3, to.height / 4];
        let size = Size { width: to.width.div_ceil(2), height: to.height - top };
        let rows = whole.chunks(3 * to.width as usize).skip(top as usize);
        let expected: Vec<u8> = rows.flat_map(|row| &row[3 * left as usize..][..3 * size.width as usize]).copied().collect();
        let window = Window { origin: [left, top], size };
        assert!(resized(gpu, &source, Resize { size: to, window, filter, order }).await == expected, "a window of {line}");
    }
}}

gpu_test! { fn patches_are_normalized_ordered_by_block_and_black_outside(gpu) {
    let mut random = fastrand::Rng::with_seed(9);
    for (side, merge, frames, first_frame, channels_last) in [(14, 1, 1, 0, false), (16, 4, 1, 0, true), (3, 2, 2, 0, false), (3, 2, 2, 1, false)] {
        let grid = Size { width: merge * random.u32(1..4), height: merge * random.u32(2..5) };
        let patches = Patches { frames, first_frame, channels_last, scale: [0.01, 0.02, 0.03], offset: [-1.0, 0.5, 2.0], ..Patches::plain(grid, side, merge) };
        let (size, origin) = (Size { width: grid.width * side + 9, height: grid.height * side + 1 }, [5, 3]);

        let order = patches.order();
        let block: Vec<u32> = (0..merge * merge).map(|at| at / merge * grid.width + at % merge).collect();
        assert_eq!(order[..block.len()], block);

        let count = (5 + grid.area() as u32) * patches.width();
        let mut case = Case::new(gpu.tuning(), Form::Rows, 0);
        let output = case.blank(count);
        let loaded = case.load(gpu).await;
        for backend in [&loaded.gpu, &loaded.interpreter] {
            backend.pictures(noise(size)).unwrap().cut(0, origin, &patches, output, 5).unwrap();
        }
        loaded.compare("patches").await;
        let [actual, expected] = loaded.read(output, count as usize).await;
        assert_close(&actual, &expected, 1e-6, "patches");
        assert_eq!(actual.last(), Some(&patches.offset[2]), "the last pixel is outside");
    }
}}
