//! Running a tower over more rows than its scratch buffers hold.
//!
//! The residual stream then lies in a store of its own, and passes through the scratch buffers a piece at a time. Each
//! layer goes over all pieces twice: first to cache every row's keys and values, and then to attend to them.

use std::ops::Range;

use ocellus_gpu::{Activation, BufferId, Epilogue, Linear, Mask, Norm, Patches, Size, Span};

use super::{Builder, Layer, PictureOp, PicturePlan, Scratch, Tower};

/// The weights of a tower that is a convolution, layers and a norm.
pub(crate) struct Stages {
    pub convolution: Linear,
    pub layers: Vec<Layer>,
    pub norm: Norm,
}

pub(crate) struct Pieces {
    /// The most rows in a piece.
    rows: u32,
    row_bytes: u64,
    /// Each holds the next `store_rows` rows of the stream.
    stores: Vec<BufferId>,
    store_rows: u32,
    patches: BufferId,
    /// Where a piece of the stream is worked on.
    stream: BufferId,
    /// These are indices of the tower's programs.
    convolution: usize,
    layers: Vec<LayerPrograms>,
    norm: usize,
}

#[derive(Clone, Copy)]
struct LayerPrograms {
    cache_keys: usize,
    attend: usize,
}

impl Tower {
    /// Adds the programs that take up to `most_rows` rows through `stages`, for which its cache must have slots. They
    /// leave a piece where the tower's first program leaves its rows.
    pub fn in_pieces(&mut self, builder: &mut Builder<'_>, stages: &Stages, most_rows: u32) -> Pieces {
        let (width, patches, cache, rotations) = (self.spec.width, self.patches, self.cache, self.rotations);
        // The first program's norm has swapped these two.
        let scratch = Scratch { stream: self.scratch.narrow, narrow: self.scratch.stream, ..self.scratch };
        let row_bytes = 4 * u64::from(width);
        let store_rows = (builder.plan.binding_limit() / row_bytes).clamp(1, most_rows.into()) as u32;
        let stores = (0..most_rows).step_by(store_rows as usize);
        let stores = stores.map(|first| builder.plan.rows("a large picture", store_rows.min(most_rows - first), width));
        let stores = stores.collect();

        let convolution = self.programs.len();
        let write = Epilogue::Write(Activation::Identity, scratch.stream);
        self.next_program(builder).linear(patches, &stages.convolution, write);
        let mut layers = Vec::new();
        for layer in &stages.layers {
            layers.push(LayerPrograms { cache_keys: self.programs.len(), attend: self.programs.len() + 1 });
            layer.record_keys(self.next_program(builder), &scratch, cache, rotations);
            layer.record_masked(Mask::Cross, self.next_program(builder), &scratch, cache, rotations);
        }
        let norm = self.programs.len();
        self.next_program(builder).norm(&stages.norm, width, scratch.stream, scratch.narrow);
        let (rows, stream) = (self.rows, scratch.stream);
        Pieces { rows, row_bytes, stores, store_rows, patches, stream, convolution, layers, norm }
    }
}

impl Pieces {
    /// Takes all of `picture` through the tower. `finish` follows each piece's last stage, and gets its number of rows.
    pub fn run(
        &self,
        plan: &mut PicturePlan,
        picture: usize,
        patches: Patches,
        finish: impl Fn(&mut PicturePlan, u32),
    ) {
        let total = patches.grid.area() as u32;
        let run = |plan: &mut PicturePlan, program, rows: &Range<u32>| {
            let span = Span { rows: rows.len() as u32, position: rows.start, keys: total };
            plan.ops.push(PictureOp::Run { program, span });
        };

        let mut done = 0;
        for (origin, grid) in self.bands(&patches) {
            let rows = done..done + grid.area() as u32;
            let patches = Patches { grid, ..patches };
            plan.ops.push(PictureOp::Cut { picture, origin, patches, output: self.patches, first_row: 0 });
            run(plan, self.convolution, &rows);
            self.save(plan, &rows);
            done = rows.end;
        }

        let pieces = || (0..total).step_by(self.rows as usize).map(|first| first..total.min(first + self.rows));
        for layer in &self.layers {
            for rows in pieces() {
                self.load(plan, &rows);
                run(plan, layer.cache_keys, &rows);
            }
            for rows in pieces() {
                self.load(plan, &rows);
                run(plan, layer.attend, &rows);
                self.save(plan, &rows);
            }
        }
        for rows in pieces() {
            self.load(plan, &rows);
            run(plan, self.norm, &rows);
            finish(plan, rows.len() as u32);
        }
    }

    /// Rectangles whose patches fit a piece and follow each other in the stream: each one's top left pixel, and its
    /// size in patches. They are whole rows of groups, unless one such row is too long.
    fn bands(&self, patches: &Patches) -> Vec<([u32; 2], Size)> {
        let Patches { grid, side, merge, .. } = *patches;
        let width = grid.width.min(self.rows / merge);
        let height = if width < grid.width { merge } else { self.rows / width / merge * merge };
        let mut bands = Vec::new();
        for top in (0..grid.height).step_by(height as usize) {
            for left in (0..grid.width).step_by(width as usize) {
                let size = Size { width: width.min(grid.width - left), height: height.min(grid.height - top) };
                bands.push(([left * side, top * side], size));
            }
        }
        bands
    }

    fn load(&self, plan: &mut PicturePlan, rows: &Range<u32>) {
        let copies = self.places(rows).map(|(store, piece, bytes)| PictureOp::Copy { from: store, to: piece, bytes });
        plan.ops.extend(copies);
    }

    fn save(&self, plan: &mut PicturePlan, rows: &Range<u32>) {
        let copies = self.places(rows).map(|(store, piece, bytes)| PictureOp::Copy { from: piece, to: store, bytes });
        plan.ops.extend(copies);
    }

    /// For each store that has some of these rows: where they start there, where in the piece, and their size.
    fn places(&self, rows: &Range<u32>) -> impl Iterator<Item = (Start, Start, u64)> {
        let bytes = |rows: u32| u64::from(rows) * self.row_bytes;
        (0..).step_by(self.store_rows as usize).zip(&self.stores).filter_map(move |(first, &store)| {
            let (start, end) = (rows.start.max(first), rows.end.min(first + self.store_rows));
            (start < end)
                .then(|| ((store, bytes(start - first)), (self.stream, bytes(start - rows.start)), bytes(end - start)))
        })
    }
}

/// A buffer, and a number of bytes from its start.
pub(crate) type Start = (BufferId, u64);
