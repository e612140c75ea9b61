//! Working out the arena that a plan needs.

use ocellus_cpu_kernels::{AttendStep, InstructionSet, Task};
use ocellus_plan::{Embed, Multiply, Op, Plan, Role, Segment, Spans};

use crate::arena::{ALIGNMENT, Arena, Extent, resident_bytes};
use crate::lower::{BATCH_ROWS, Lowering};

/// Packed weights are brought into the machine in parts of this size, or four rows if those are more.
const STAGING_BYTES: u64 = 1 << 20;

fn segments(plan: &Plan) -> impl Iterator<Item = &Segment> {
    plan.programs().iter().flat_map(|program| &program.ops).flat_map(|recorded| match &recorded.op {
        Op::Embed(Embed { table, .. }) => &table.segments[..],
        Op::Multiply(Multiply { linear, .. }) => &linear.matrix.segments,
        _ => &[],
    })
}

/// The words that the kernels need beside the plan's buffers.
#[derive(Default)]
struct Needs {
    encoded: usize,
    splits: usize,
    thread_scratch: usize,
}

impl Needs {
    fn of(plan: &Plan, set: InstructionSet) -> Self {
        // The tasks for one row, or for a full batch, show every kernel that a run has. They are only looked at, so their addresses are any.
        let anywhere = Extent { offset: 0, bytes: i32::MAX as u64 };
        let arena = Arena { buffers: vec![anywhere; plan.buffers().len()], encoded: anywhere, ..Arena::EMPTY };
        let lowering = Lowering { arena: &arena, address: 0, set };
        let mut needs = Self::default();
        let mut tasks = Vec::new();
        for program in plan.programs() {
            let rows = (0..program.form.step_rows().unwrap_or(1)).map(|_| Spans::causal(0, 1));
            let spans = Spans::batch(rows);
            for recorded in &program.ops {
                tasks.clear();
                lowering.lower(&recorded.op, program.form, &spans, &mut tasks);
                for task in &tasks {
                    needs.thread_scratch = needs.thread_scratch.max(task.scratch_words());
                    if let (Task::Encode(encode), Op::Multiply(op)) = (task, &recorded.op) {
                        let rows = plan.buffers()[op.input.index()].bytes / 4 / u64::from(op.linear.matrix.width);
                        let words = encode.input.encoding.words(rows.min(BATCH_ROWS as u64) as usize);
                        needs.encoded = needs.encoded.max(words);
                    }
                }
                if let (Op::Attend(op), Some(rows)) = (&recorded.op, program.form.step_rows()) {
                    let [heads, size, slots] =
                        [op.attention.heads.query, op.attention.heads.size, op.attention.cache.capacity];
                    let words = AttendStep::result_words(heads as usize, size as usize, slots as usize);
                    needs.splits = needs.splits.max(rows as usize * words);
                }
            }
        }
        needs
    }
}

pub(crate) fn arrange(plan: &Plan, set: InstructionSet, threads: u32) -> Arena {
    let mut sizes: Vec<u64> = plan.buffers().iter().map(|buffer| buffer.bytes).collect();
    let mut staging = STAGING_BYTES;
    for segment in segments(plan) {
        sizes[segment.buffer.index()] = resident_bytes(segment);
        staging = staging.max(4 * segment.dtype.layout().row_bytes(segment.width));
    }

    let mut arena = Arena { buffers: vec![Extent::default(); sizes.len()], ..Arena::EMPTY };
    for role in [Role::Weights, Role::Scratch, Role::Cache] {
        for (index, _) in plan.buffers().iter().enumerate().filter(|(_, buffer)| buffer.role == role) {
            arena.buffers[index] = arena.append(sizes[index]);
        }
        if role == Role::Weights {
            arena.weight_bytes = arena.bytes;
        }
    }
    let needs = Needs::of(plan, set);
    arena.encoded = arena.append(4 * needs.encoded as u64);
    arena.splits = arena.append(4 * needs.splits as u64);
    arena.scratch = arena.append(u64::from(threads) * (4 * needs.thread_scratch as u64).next_multiple_of(ALIGNMENT));
    arena.staging = arena.append(staging);
    arena
}
