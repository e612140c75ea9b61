//! The test of resizing a picture and cutting it into patches.

use ocellus_plan::{Filter, Patches, Resize, Result, Rgb, Size};

use super::Finding;
use crate::Gpu;
use crate::picture::Picture;

pub(super) async fn check(gpu: &Gpu) -> Result<Finding> {
    let from = Size { width: 41, height: 19 };
    let patches = Patches { scale: [0.5, 1.0, 2.0], offset: [1.0, 2.0, 3.0], ..Patches::plain(Size::square(2), 14, 1) };
    let resize = Resize::to(patches.tile_size(), Filter::Bicubic);
    let mut random = fastrand::Rng::with_seed(1);
    let source = Rgb { size: from, bytes: (0..3 * from.area()).map(|_| random.u8(..)).collect() };
    let expected = source.resized(&resize).patches([0, 0], &patches);

    let output = gpu.buffer("the self-test", 4 * expected.len() as u64)?;
    Picture::upload(gpu, source)?.resized(gpu, &resize)?.patches(gpu, &patches, [0, 0], &output, 0)?;
    let actual: Vec<f32> = bytemuck::pod_collect_to_vec(&gpu.download(&output, output.bytes()).await?);
    // With these scales and offsets nothing is rounded.
    Ok(if actual.starts_with(&expected) {
        Ok(())
    } else {
        Err("the patches of a resized picture are wrong".to_owned())
    })
}
