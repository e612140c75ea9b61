//! Resizing against Pillow's output, and patching against a scalar reference.

use ocellus_gpu::*;

use crate::case::{SENTINEL, assert_close};

/// The picture of `scripts/reference/resize.py`: noise with many extremes, so that filters overshoot.
fn noise(size: Size) -> Vec<u8> {
    let level = |index: u32| ((index.wrapping_mul(index).wrapping_mul(2_654_435_761) >> 23) as i32 - 128).clamp(0, 255);
    (0..3 * size.area() as u32).map(|index| level(index) as u8).collect()
}

gpu_test! { fn resizing_equals_pillow(gpu) {
    let cases = include_str!("../../../../tests/fixtures/resize.txt").lines().filter(|line| !line.starts_with('#'));
    assert!(cases.clone().count() > 100);
    for line in cases {
        let (name, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<u32> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
        let [from, to] = [0, 2].map(|at| Size { width: numbers[at], height: numbers[at + 1] });
        let filter = match name {
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            _ => Filter::Lanczos,
        };
        let source = Picture::upload(gpu, from, noise(from)).unwrap();
        let resized = source.resize(gpu, to, filter).unwrap().download(gpu).await.unwrap();
        assert_eq!(crc32fast::hash(&resized), numbers[4], "{line}");

        let [left, top] = [to.width / 3, to.height / 4];
        let size = Size { width: to.width.div_ceil(2), height: to.height - top };
        let rows = resized.chunks(3 * to.width as usize).skip(top as usize);
        let expected: Vec<u8> = rows.flat_map(|row| &row[3 * left as usize..][..3 * size.width as usize]).copied().collect();
        let cropped = source.resize_and_crop(gpu, to, Window { origin: [left, top], size }, filter).unwrap();
        assert!(cropped.download(gpu).await.unwrap() == expected, "a window of {line}");
    }
}}

gpu_test! { fn patches_are_normalized_ordered_by_block_and_black_outside(gpu) {
    let mut random = fastrand::Rng::with_seed(9);
    for (side, merge, frames) in [(14, 1, 1), (16, 4, 1), (3, 2, 2)] {
        let grid = Size { width: merge * random.u32(1..4), height: merge * random.u32(2..5) };
        let patches = Patches { grid, side, merge, frames, scale: [0.01, 0.02, 0.03], offset: [-1.0, 0.5, 2.0] };
        let (size, origin) = (Size { width: grid.width * side + 9, height: grid.height * side + 1 }, [5, 3]);
        let pixels = noise(size);

        let order = patches.order();
        let block: Vec<u32> = (0..merge * merge).map(|at| at / merge * grid.width + at % merge).collect();
        assert_eq!(order[..block.len()], block);
        let mut expected = vec![f64::from(f32::from_bits(SENTINEL)); (5 * 3 * frames * side * side) as usize];
        for patch in order {
            for (channel, at) in (0..3).flat_map(|channel| (0..frames * side * side).map(move |at| (channel, at % (side * side)))) {
                let x = origin[0] + patch % grid.width * side + at % side;
                let y = origin[1] + patch / grid.width * side + at / side;
                let level = if y < size.height { pixels[3 * (y * size.width + x) as usize + channel] } else { 0 };
                expected.push(f64::from(level) * f64::from(patches.scale[channel]) + f64::from(patches.offset[channel]));
            }
        }

        let output = gpu.buffer_with("patches", &vec![SENTINEL; expected.len() + 1024]).unwrap();
        Picture::upload(gpu, size, pixels).unwrap().patches(gpu, &patches, origin, &output, 5).unwrap();
        let actual: Vec<f32> = gpu.download(&output).await.unwrap();
        assert_close(&actual[..expected.len()], &expected, 1e-6, "patches");
        assert!(actual[expected.len()..][..1024].iter().all(|value| value.to_bits() == SENTINEL));
    }
}}
