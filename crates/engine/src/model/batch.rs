//! How tiles share a run of the tower, whichever pictures they are from.

use ocellus_plan::{BufferId, Patches, Spans};

use super::{Builder, LayerSpec, PictureOp, PicturePlan, Tower, TowerConfig};
use crate::Result;

/// The room that a tile takes in a batch. Consecutive tiles of one shape run together.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TileShape {
    /// Its patches, with its class token if it has one.
    pub rows: u32,
    /// Those with the padding up to the next tile.
    pub stride: u32,
    /// The rows of embeddings that it gives.
    pub tokens: u32,
    /// Those with the padding up to the next tile.
    pub token_stride: u32,
    /// Where the tower leaves them.
    pub output: BufferId,
}

impl TileShape {
    pub fn unpadded(rows: u32, tokens: u32, output: BufferId) -> Self {
        Self { rows, stride: rows, tokens, token_stride: tokens, output }
    }

    /// The tower's early and [late](Tower::LATE_ROWS) rows for so many tiles. In both, a row sees
    /// the patches of its own tile.
    pub fn lists(&self, tiles: u32) -> Vec<Spans> {
        [self.stride, self.token_stride].map(|rows| Spans::tiles(tiles, rows, self.rows, self.stride)).into()
    }
}

/// The rows of each tile, in a tower whose tiles all have the same size.
pub(crate) struct TileRows {
    /// Its patches, with its class token if it has one.
    pub rows: u32,
    /// How many patches make a token. A class token makes none.
    pub joined: u32,
    /// The values in a token.
    pub token_width: u32,
}

impl Tower {
    /// How many tiles of `rows` rows, each at most `widest` values wide, a tower should have room for.
    pub fn batch_size(builder: &Builder<'_>, rows: u32, widest: u32) -> u32 {
        let fitting = builder.plan.rows_in_a_buffer(4 * u64::from(rows) * u64::from(widest));
        builder.plan.capacities.tile_batch.min(fitting).min(Self::MOST_ROWS / rows).max(1)
    }

    /// A tower whose tiles all have the same size. The last stage writes [`Tower::tokens`].
    pub fn batched(builder: &mut Builder<'_>, spec: LayerSpec, config: &TowerConfig, tile: TileRows) -> Self {
        let TileRows { rows, joined, token_width } = tile;
        let stride = rows.next_multiple_of(joined);
        let widest = [spec.width, spec.mlp_width, config.patch_width(), token_width].into_iter().fold(1, u32::max);
        let all_rows = Self::batch_size(builder, stride, widest) * stride;
        let output = builder.plan.rows("tile embeddings", all_rows / joined, token_width);
        let tokens = config.side().pow(2) / joined;
        let tile_shape = Some(TileShape { rows, stride, tokens, token_stride: stride / joined, output });
        Self { tile_shape, ..Self::new(builder, spec, config.patch_width(), all_rows, all_rows) }
    }

    /// Such a tower with all stages of SigLIP, whose tensors' names start with `prefix`. A token is made of `merge` by
    /// `merge` patches. It comes with the buffer for the ids of their positions.
    pub fn siglip(
        builder: &mut Builder<'_>,
        config: &TowerConfig,
        prefix: &str,
        merge: u32,
        token_width: u32,
    ) -> Result<(Self, BufferId)> {
        let (spec, rows) = (config.spec(TowerConfig::CLIP_NAMES)?, config.side().pow(2));
        let name = |part: &str| format!("{prefix}{part}");
        let mut tower = Self::batched(builder, spec, config, TileRows { rows, joined: merge * merge, token_width });
        tower.convolve(builder, &name("embeddings.patch_embedding"), &config.patch_shape())?;
        let positions = tower.add_table(builder, &name("embeddings.position_embedding.weight"), rows)?;
        tower.layers(builder, &name("encoder.layers."), 0..config.num_hidden_layers)?;
        tower.norm(builder, &name("post_layernorm"))?;
        Ok((tower, positions))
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
