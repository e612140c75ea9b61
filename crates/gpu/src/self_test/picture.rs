//! The test of resizing a picture and cutting it into patches.

use super::Finding;
use super::probe::compare;
use crate::{Filter, Gpu, Patches, Picture, Result, Size, Window};

const FILTER: Filter = Filter::Bicubic;

/// Resamples each row of RGB bytes to `to` pixels, and returns the columns of the result.
fn resample_and_transpose(rows: &[Vec<[u8; 3]>], to: u32) -> Vec<Vec<[u8; 3]>> {
    let weights = FILTER.weights(rows[0].len() as u32, to, 0..to);
    let pixel = |row: &Vec<[u8; 3]>, entry: &[i32]| {
        let taps = row[entry[0] as usize..].iter().zip(&entry[2..][..entry[1] as usize]);
        [0, 1, 2].map(|channel| {
            let sum: i32 = taps.clone().map(|(pixel, weight)| i32::from(pixel[channel]) * weight).sum();
            ((sum + (1 << 21)) >> 22).clamp(0, 255) as u8
        })
    };
    let entries = weights.entries.chunks(weights.stride as usize);
    entries.map(|entry| rows.iter().map(|row| pixel(row, entry)).collect()).collect()
}

pub(super) async fn check(gpu: &Gpu) -> Result<Finding> {
    // The height grows, so the horizontal pass comes first.
    let from = Size { width: 41, height: 19 };
    let patches = Patches {
        grid: Size::square(2),
        side: 14,
        merge: 1,
        frames: 1,
        scale: [0.5, 1.0, 2.0],
        offset: [1.0, 2.0, 3.0],
    };
    let to = patches.tile_size();
    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<Vec<[u8; 3]>> =
        (0..from.height).map(|_| (0..from.width).map(|_| [(); 3].map(|()| random.u8(..))).collect()).collect();
    let expected = resample_and_transpose(&resample_and_transpose(&rows, to.width), to.height);

    let source = Picture::upload(gpu, from, rows.concat().concat())?;
    let resized = source.resize_and_crop(gpu, to, Window::whole(to), FILTER)?;
    if resized.download(gpu).await? != expected.concat().concat() {
        return Ok(Err("the resized picture has wrong pixels".to_owned()));
    }

    let output = gpu.buffer("the self-test", 12 * to.area())?;
    resized.patches(gpu, &patches, [0, 0], &output, 0)?;
    let side = patches.side as usize;
    let values = (0..3 * to.area() as usize).map(|at| {
        let (patch, channel) = (at / (3 * side * side), at / (side * side) % 3);
        let pixel = expected[patch / 2 * side + at / side % side][patch % 2 * side + at % side];
        f32::from(pixel[channel]) * patches.scale[channel] + patches.offset[channel]
    });
    Ok(compare("the patches", &gpu.download(&output).await?, values))
}
