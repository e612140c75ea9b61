//! Choosing the kernel of attention for many rows, and the size of its tiles.

use ocellus_plan::Attend;
use ocellus_shaders::KernelKey;

use super::attention::attending;
use super::{Count, Lowering, Work};
use crate::Tuning;

/// The most threads that WebGPU promises a workgroup.
const MOST_THREADS: u32 = 256;
/// A thread that holds more dimensions than this of each row takes half as many rows.
const MOST_LANE_DIMENSIONS: u32 = 18;
/// The largest head whose rows a single thread holds.
const MOST_UNSTAGED_SIZE: u32 = 128;

/// A kernel, and how its workgroup shares out rows.
struct Flash {
    variant: KernelKey,
    row_threads: u32,
    thread_rows: u32,
}

impl Flash {
    fn unstaged(tuning: &Tuning, size: u32) -> Self {
        Self {
            variant: KernelKey::of("attention/flash_unstaged").number("OCTETS", size / 8),
            row_threads: tuning.flash_row_threads,
            thread_rows: tuning.flash_thread_rows,
        }
    }

    fn staged(tuning: &Tuning, size: u32) -> Self {
        // Each lane must get whole pairs of dimensions.
        let lanes = size.div_ceil(16).next_power_of_two().clamp(4, 1 << (size / 2).trailing_zeros());
        // The least tile, of 8 keys, may take half of the workgroup's memory.
        let take_turns = 2 * 8 * 4 * size > tuning.workgroup_bytes();
        let thread_rows = match take_turns || size / lanes > MOST_LANE_DIMENSIONS {
            true => tuning.flash_thread_rows.div_ceil(2),
            false => tuning.flash_thread_rows,
        };
        let in_subgroups = tuning.variants.subgroups && lanes <= tuning.units.least_subgroup;
        // For a row, each lane has 8 scores, and the weights take 48 bytes with their padding.
        let team_bytes = if in_subgroups { 0 } else { thread_rows * (32 * lanes + 48) };
        let key_bytes = if take_turns { 2 * size } else { 4 * size };

        let mut row_threads = tuning.flash_row_threads.min(MOST_THREADS / lanes);
        while row_threads * team_bytes + 8 * key_bytes > tuning.workgroup_bytes() {
            row_threads /= 2;
        }
        let fitting_keys =
            if take_turns { 8 } else { (tuning.workgroup_bytes() - row_threads * team_bytes) / key_bytes };
        let variant = KernelKey::of("attention/flash")
            .word("TEAM", if in_subgroups { "subgroups" } else { "memory" })
            .flag("TAKE_TURNS", take_turns)
            .word("VALUE_TILE", if take_turns { "key_tile" } else { "value_tile" })
            .number("LANES", lanes)
            .number("LANE_PAIRS", size / 2 / lanes)
            .number("TILE", tuning.flash_tile.min(fitting_keys / 8 * 8));
        Self { variant, row_threads, thread_rows }
    }
}

impl Lowering<'_> {
    pub(super) fn flash(&mut self, op: &Attend) {
        let Attend { attention, window, output } = *op;
        let heads = attention.heads;
        let choose =
            if self.tuning.staged || heads.size > MOST_UNSTAGED_SIZE { Flash::staged } else { Flash::unstaged };
        let Flash { variant, row_threads, thread_rows } = choose(&self.tuning, heads.size);
        let variant = attending(variant, op).number("ROW_THREADS", row_threads).number("THREAD_ROWS", thread_rows);
        let dispatch = self.dispatch(variant, [Count::Fixed(heads.query), Count::SpanRows(row_threads * thread_rows)]);
        dispatch.bind("output", output).bind_attention(&attention);
        dispatch.work = Work::Attention(heads, window);
    }
}
