//! Running a tower over more rows than its scratch buffers hold, or over more windows than a run has spans.
//!
//! The residual stream then lies in a store of its own, and passes through the scratch buffers a piece at a time. A
//! layer that sees the whole picture goes over all pieces twice: first to cache every row's keys and values, and then to
//! attend to them.

use std::ops::Range;

use ocellus_plan::{BufferId, Command, Form, Patches, Place, Program, ProgramId, Size, Spans, Window};

use super::{Builder, Layer, PictureOp, PicturePlan, Scratch, Tower};

/// What a stretch of a tower's program does.
pub(crate) enum Stage {
    /// It fills the stream from the patches.
    Start,
    /// It is this layer, in which a row sees the whole picture.
    Layer(Layer),
    /// It is a layer in which a row sees its own window.
    WindowedLayer,
    /// It writes this one of the tower's taps.
    Tap(usize),
    /// It writes the picture's tokens to this buffer.
    End(BufferId),
}

/// A tower's program as stages, each with the number of operations that there are at its end.
#[derive(Default)]
pub(crate) struct Stages(Vec<(Stage, usize)>);

impl Stages {
    /// Says what the operations are that `tower` has recorded since the last stage.
    pub fn note(&mut self, builder: &Builder<'_>, tower: &Tower, stage: Stage) {
        self.0.push((stage, builder.plan[tower.program].ops.len()));
    }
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
    passes: Vec<(Pass, ProgramId)>,
}

/// What is done with a program, for all pieces.
#[derive(Clone, Copy)]
enum Pass {
    Start,
    CacheKeys,
    Attend,
    AttendInWindows,
    Tap(usize),
    End(BufferId),
}

impl Tower {
    /// Adds the programs that take up to `most_rows` rows through a finished tower, whose cache has slots for them.
    /// Its stream must be one buffer throughout.
    pub fn in_pieces(&self, builder: &mut Builder<'_>, stages: Stages, most_rows: u32) -> Pieces {
        let plan = &mut builder.plan;
        let (width, scratch) = (self.spec.width, self.scratch);
        let row_bytes = 4 * u64::from(width);
        let store_rows = plan.rows_in_a_buffer(row_bytes).min(most_rows);
        let stores = (0..most_rows).step_by(store_rows as usize);
        let stores =
            stores.map(|first| plan.rows("a large picture", store_rows.min(most_rows - first), width)).collect();
        let head_size = self.spec.heads.size;
        let rotations = scratch.rotations.map(|_| plan.rows("a large picture's rotary angles", most_rows, head_size));

        let mut passes = Vec::new();
        let mut start = 0;
        for (stage, end) in stages.0 {
            let pass = match stage {
                Stage::Start => Pass::Start,
                Stage::Layer(layer) => {
                    let mut caching = Program::new(Form::Rows);
                    layer.record_keys(&mut caching, &scratch);
                    passes.push((Pass::CacheKeys, plan.program(caching)));
                    Pass::Attend
                }
                Stage::WindowedLayer => Pass::AttendInWindows,
                Stage::Tap(tap) => Pass::Tap(tap),
                Stage::End(output) => Pass::End(output),
            };
            let ops = plan[self.program].ops[start..end].to_vec();
            passes.push((pass, plan.program(Program { ops, ..Program::new(Form::Rows) })));
            start = end;
        }
        let rotation_bytes = 4 * u64::from(head_size);
        Pieces {
            rows: self.rows,
            row_bytes,
            stores,
            store_rows,
            rotations,
            rotation_bytes,
            patches: self.patches,
            scratch,
            passes,
        }
    }
}

/// A grid of patches as rectangles of at most this size, row by row.
pub(crate) fn cut_up(grid: Size, most: Size) -> Vec<Window> {
    let mut all = Vec::new();
    for top in (0..grid.height).step_by(most.height as usize) {
        for left in (0..grid.width).step_by(most.width as usize) {
            let size = Size { width: most.width.min(grid.width - left), height: most.height.min(grid.height - top) };
            all.push(Window { origin: [left, top], size });
        }
    }
    all
}

impl Pieces {
    /// Rectangles whose patches fit a piece, and follow each other as the whole picture's do. They are whole rows of
    /// groups, unless one such row is too long.
    pub fn bands(&self, &Patches { grid, merge, .. }: &Patches) -> Vec<Window> {
        let width = grid.width.min(self.rows / merge);
        let height = if width < grid.width { merge } else { self.rows / width / merge * merge };
        cut_up(grid, Size { width, height })
    }

    /// Takes all of `picture` through the tower, which makes a token of each group of patches. The stream has the patches
    /// of each of `parts` in turn. Those are rectangles that fit a piece, and are the windows of layers that have
    /// any. `inputs` writes what the first stage reads for one of them, besides its patches.
    pub fn run(
        &self,
        plan: &mut PicturePlan,
        (picture, patches): (usize, Patches),
        parts: &[Window],
        inputs: impl Fn(&mut PicturePlan, Window),
    ) {
        let total = patches.grid.area() as u32;
        let group = patches.merge.pow(2);
        let pieces = || (0..total).step_by(self.rows as usize).map(|first| first..total.min(first + self.rows));
        let submit = |parts: &[Vec<Command>]| PictureOp::Submit(parts.concat());
        for &(pass, program) in &self.passes {
            let run = |spans: Spans| {
                let tokens = Spans::plain(spans.rows() / group);
                vec![Command::Run(program, vec![spans, tokens])]
            };
            let seeing_all = |rows: &Range<u32>| run(Spans::seeing(rows.start, rows.len() as u32, 0..total));
            match pass {
                Pass::Start => {
                    let mut done = 0;
                    for &part in parts {
                        let rows = done..done + part.size.area() as u32;
                        let origin = part.origin.map(|place| place * patches.side);
                        let patches = Patches { grid: part.size, ..patches };
                        inputs(plan, part);
                        plan.ops.push(PictureOp::Cut { picture, origin, patches, output: self.patches, first_row: 0 });
                        plan.ops.push(submit(&[seeing_all(&rows), self.save(&rows)]));
                        done = rows.end;
                    }
                }
                // With one piece, the layer itself caches every key before it attends.
                Pass::CacheKeys if total <= self.rows => {}
                Pass::CacheKeys => plan.ops.extend(pieces().map(|rows| submit(&[self.load(&rows), seeing_all(&rows)]))),
                Pass::Attend => plan
                    .ops
                    .extend(pieces().map(|rows| submit(&[self.load(&rows), seeing_all(&rows), self.save(&rows)]))),
                Pass::AttendInWindows => {
                    let pieces = self.pieces_of_windows(parts).into_iter();
                    plan.ops
                        .extend(pieces.map(|(rows, spans)| submit(&[self.load(&rows), run(spans), self.save(&rows)])));
                }
                Pass::Tap(tap) => plan.ops.extend(pieces().flat_map(|rows| {
                    let emit =
                        PictureOp::EmitTap { tap, first_row: rows.start / group, rows: rows.len() as u32 / group };
                    [submit(&[self.load(&rows), seeing_all(&rows)]), emit]
                })),
                Pass::End(buffer) => plan.ops.extend(pieces().flat_map(|rows| {
                    let emit = PictureOp::Emit { buffer, rows: rows.len() as u32 / group };
                    [submit(&[self.load(&rows), seeing_all(&rows)]), emit]
                })),
            }
        }
    }

    /// Pieces of whole windows: each one's rows in the stream, and a span for each of its windows.
    fn pieces_of_windows(&self, windows: &[Window]) -> Vec<(Range<u32>, Spans)> {
        let mut pieces: Vec<(Range<u32>, Spans)> = Vec::new();
        let mut done = 0;
        for window in windows {
            let count = window.size.area() as u32;
            let has_room = |spans: &Spans| spans.all().len() < Spans::MOST && spans.rows() + count <= self.rows;
            let piece = match pieces.pop_if(|(_, spans)| has_room(spans)) {
                Some((rows, spans)) => {
                    let own = spans.rows()..spans.rows() + count;
                    (rows.start..done + count, spans.then(count, own))
                }
                None => (done..done + count, Spans::seeing(0, count, 0..count)),
            };
            pieces.push(piece);
            done += count;
        }
        pieces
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
