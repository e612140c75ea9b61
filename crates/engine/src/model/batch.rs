//! How tiles share a run of the tower, whichever pictures they are from.

use ocellus_gpu::{BufferId, Mask, Patches};

use super::{Builder, LayerSpec, PictureOp, PicturePlan, Tower, TowerConfig};

/// The room that a tile takes in a batch. Consecutive tiles of one shape run together.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TileShape {
    /// Its rows in program 0, and those with the padding up to the next tile.
    pub rows: u32,
    pub stride: u32,
    /// The same in program 1, which leaves its embeddings in `output`.
    pub tokens: u32,
    pub token_stride: u32,
    pub output: BufferId,
}

impl TileShape {
    pub fn unpadded(rows: u32, tokens: u32, output: BufferId) -> Self {
        Self { rows, stride: rows, tokens, token_stride: tokens, output }
    }
}

impl Tower {
    /// How many tiles of `rows` rows, each at most `widest` values wide, a tower should have room for.
    pub fn batch_size(builder: &Builder<'_>, rows: u32, widest: u32) -> u32 {
        let fitting = builder.plan.binding_limit() / (4 * u64::from(rows) * u64::from(widest));
        // Some kernels have a workgroup for each row.
        builder.tuning.tile_batch.min(fitting.min(65_535 / u64::from(rows)) as u32).max(1)
    }

    /// A tower whose tiles all have `rows` rows, of which `join` make a token of `token_width` values.
    /// A class token makes none. The last stage writes [`Tower::tokens`].
    pub fn batched(
        builder: &mut Builder<'_>,
        spec: LayerSpec,
        config: &TowerConfig,
        [rows, join, token_width]: [u32; 3],
    ) -> Self {
        let (stride, patch_width) = (rows.next_multiple_of(join), config.patch_width());
        let widest = [spec.width, spec.mlp_width, patch_width, token_width].into_iter().fold(1, u32::max);
        let tiles = Self::batch_size(builder, stride, widest);
        let output = builder.plan.rows("tile embeddings", tiles * stride / join, token_width);
        let tile_shape =
            TileShape { rows, stride, tokens: config.side().pow(2) / join, token_stride: stride / join, output };
        let mut tower = Self::new(builder, spec, patch_width, tiles * stride);
        (tower.tile_shape, tower.mask) = (Some(tile_shape), Mask::Tiles(stride));
        tower
    }

    /// A tower for tiles of any size up to `rows` rows, which is also the room that a batch has. A tile
    /// that goes through it [in pieces](Tower::in_pieces) may have as many rows as there are `slots`.
    pub fn batched_by_size(
        builder: &mut Builder<'_>,
        spec: LayerSpec,
        patch_width: u32,
        rows: u32,
        slots: u32,
    ) -> Self {
        let mut tower = Self::with_slots(builder, spec, patch_width, rows, slots);
        tower.mask = Mask::Runs;
        tower
    }

    /// How many such tiles run together.
    pub fn room(&self, tile_shape: TileShape) -> u32 {
        self.most_tiles.min(self.rows / tile_shape.stride.max(tile_shape.token_stride))
    }

    /// Adds one tile to the batch. `inputs` may write the tile's own rows of other buffers.
    pub fn enqueue_in(
        &self,
        plan: &mut PicturePlan,
        tile_shape: TileShape,
        (picture, origin): (usize, [u32; 2]),
        patches: Patches,
        inputs: impl FnOnce(&mut PicturePlan),
    ) {
        plan.ops.push(PictureOp::Reserve(tile_shape));
        inputs(plan);
        plan.cut_tile((picture, origin), patches, self.patches, 0);
        plan.ops.push(PictureOp::Join(tile_shape));
    }

    /// Adds one tile to the batch of a tower from [`Tower::batched`]. Each of `buffers` gets the `ids` of its rows.
    pub fn enqueue(
        &self,
        plan: &mut PicturePlan,
        tile: (usize, [u32; 2]),
        patches: Patches,
        buffers: &[BufferId],
        ids: fn(&Patches) -> Vec<u32>,
    ) {
        let Some(tile_shape) = self.tile_shape else { return };
        // Padding gets an id that no table has.
        let padded = move || {
            ids(&patches).into_iter().chain(std::iter::repeat(u32::MAX)).take(tile_shape.stride as usize).collect()
        };
        self.enqueue_in(plan, tile_shape, tile, patches, |plan| {
            buffers.iter().for_each(|&buffer| plan.write(buffer, padded));
        });
    }

    /// The ids for a class token after the patches, where it leaves them adjacent from row 0 on.
    /// Attention does not mind the order; the position table has the class token's entry first.
    pub fn class_token_last(patches: &Patches) -> Vec<u32> {
        patches.order().into_iter().map(|patch| patch + 1).chain([0]).collect()
    }
}
