//! Running a tower over more rows than its scratch buffers hold.
//!
//! The residual stream then lies in a store of its own, and passes through the scratch buffers a piece at a time. Each
//! layer goes over all pieces twice: first to cache every row's keys and values, and then to attend to them.

use std::ops::Range;

use ocellus_plan::{BufferId, Command, Epilogue, Form, Linear, Norm, Patches, Place, Program, ProgramId, Size, Spans};

use super::{Builder, Layer, PictureOp, PicturePlan, Scratch, Tower};

/// What a tower's early rows go through: a convolution, layers and a norm.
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
    /// It is present if queries and keys are rotated, and takes the angles of the whole picture.
    pub rotations: Option<BufferId>,
    rotation_bytes: u64,
    patches: BufferId,
    /// Where a piece is worked on.
    scratch: Scratch,
    convolution: ProgramId,
    layers: Vec<LayerPrograms>,
    /// The norm, and the tower's stages on its late rows.
    ending: ProgramId,
}

#[derive(Clone, Copy)]
struct LayerPrograms {
    cache_keys: ProgramId,
    attend: ProgramId,
}

impl Tower {
    /// Adds the programs that take up to `most_rows` rows through a finished tower, whose cache has slots for them.
    pub fn in_pieces(&self, builder: &mut Builder<'_>, stages: &Stages, most_rows: u32) -> Pieces {
        let plan = &mut builder.plan;
        let width = self.spec.width;
        // The tower's norm has swapped these two.
        let scratch = Scratch { stream: self.scratch.narrow, narrow: self.scratch.stream, ..self.scratch };
        let row_bytes = 4 * u64::from(width);
        let store_rows = plan.rows_in_a_buffer(row_bytes).min(most_rows);
        let stores = (0..most_rows).step_by(store_rows as usize);
        let stores =
            stores.map(|first| plan.rows("a large picture", store_rows.min(most_rows - first), width)).collect();
        let head_size = self.spec.heads.size;
        let rotations = scratch.rotations.map(|_| plan.rows("a large picture's rotary angles", most_rows, head_size));

        let mut ending = Program::new(Form::Rows);
        ending.norm(&stages.norm, width, scratch.stream, scratch.narrow);
        ending.ops.extend(plan[self.program].ops.iter().filter(|recorded| recorded.list == Self::LATE_ROWS).cloned());
        let ending = plan.program(ending);
        let mut program_of = |record: &dyn Fn(&mut Program)| {
            let mut program = Program::new(Form::Rows);
            record(&mut program);
            plan.program(program)
        };
        let convolution =
            program_of(&|program| program.linear(self.patches, &stages.convolution, Epilogue::write(scratch.stream)));
        let layers = stages.layers.iter().map(|layer| LayerPrograms {
            cache_keys: program_of(&|program| layer.record_keys(program, &scratch)),
            attend: program_of(&|program| layer.record(program, &scratch)),
        });
        Pieces {
            rows: self.rows,
            row_bytes,
            stores,
            store_rows,
            rotations,
            rotation_bytes: 4 * u64::from(head_size),
            patches: self.patches,
            scratch,
            convolution,
            layers: layers.collect(),
            ending,
        }
    }
}

impl Pieces {
    /// Takes all of `picture` through the tower, whose last stage leaves a token for each group of patches in `output`.
    pub fn run(&self, plan: &mut PicturePlan, picture: usize, patches: Patches, output: BufferId) {
        let total = patches.grid.area() as u32;
        let run = |program, rows: &Range<u32>| {
            vec![Command::Run(program, vec![Spans::seeing(rows.start, rows.len() as u32, 0..total)])]
        };
        let submit = |parts: &[Vec<Command>]| PictureOp::Submit(parts.concat());

        let mut done = 0;
        for (origin, grid) in self.bands(&patches) {
            let rows = done..done + grid.area() as u32;
            let patches = Patches { grid, ..patches };
            plan.ops.push(PictureOp::Cut { picture, origin, patches, output: self.patches, first_row: 0 });
            plan.ops.push(submit(&[run(self.convolution, &rows), self.save(&rows)]));
            done = rows.end;
        }

        let pieces = || (0..total).step_by(self.rows as usize).map(|first| first..total.min(first + self.rows));
        for layer in &self.layers {
            plan.ops.extend(pieces().map(|rows| submit(&[self.load(&rows), run(layer.cache_keys, &rows)])));
            plan.ops
                .extend(pieces().map(|rows| submit(&[self.load(&rows), run(layer.attend, &rows), self.save(&rows)])));
        }
        for rows in pieces() {
            let tokens = rows.len() as u32 / patches.merge.pow(2);
            let ending = Command::Run(self.ending, vec![Spans::plain(rows.len() as u32), Spans::plain(tokens)]);
            plan.ops
                .extend([submit(&[self.load(&rows), vec![ending]]), PictureOp::Emit { buffer: output, rows: tokens }]);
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

    /// Copies these rows of the stream, and their angles, into the scratch buffers.
    fn load(&self, rows: &Range<u32>) -> Vec<Command> {
        let stream =
            self.shares(rows).map(|Share { store, piece, bytes }| Command::Copy { from: store, to: piece, bytes });
        let angles = self.rotations.zip(self.scratch.rotations).map(|(all, own)| Command::Copy {
            from: all.at(u64::from(rows.start) * self.rotation_bytes),
            to: own.at(0),
            bytes: rows.len() as u64 * self.rotation_bytes,
        });
        stream.chain(angles).collect()
    }

    fn save(&self, rows: &Range<u32>) -> Vec<Command> {
        self.shares(rows).map(|Share { store, piece, bytes }| Command::Copy { from: piece, to: store, bytes }).collect()
    }

    fn shares(&self, rows: &Range<u32>) -> impl Iterator<Item = Share> {
        let bytes = |rows: u32| u64::from(rows) * self.row_bytes;
        (0..).step_by(self.store_rows as usize).zip(&self.stores).filter_map(move |(first, store)| {
            let shared = rows.start.max(first)..rows.end.min(first + self.store_rows);
            (!shared.is_empty()).then(|| Share {
                store: store.at(bytes(shared.start - first)),
                piece: self.scratch.stream.at(bytes(shared.start - rows.start)),
                bytes: bytes(shared.len() as u32),
            })
        })
    }
}

/// The rows of a piece that one store has.
struct Share {
    store: Place,
    piece: Place,
    bytes: u64,
}
