//! A recorded list of dispatches. The files beside this one have the operations that add to it.

use ocellus_shaders::KernelKey;

use super::Op;
use crate::plan::Binding;
use crate::{BufferId, Heads, Mask, Plan, Span, Tuning, Variants};

impl Span {
    /// How many keys the one row of a decode step sees.
    fn visible(self, mask: Mask) -> u32 {
        match mask {
            Mask::Causal | Mask::Bidirectional | Mask::Padded => self.position + self.rows,
            Mask::Cross | Mask::Tiles(_) | Mask::Runs | Mask::CrossRuns(_) => self.keys,
        }
    }
}

/// The number of workgroups along an axis.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    Fixed(u32),
    /// One for every so many rows.
    Rows(u32),
    /// One for every `each` rows of each run of `stride` rows, or of the span's `keys` if that is 0.
    Tiles {
        stride: u32,
        each: u32,
    },
    /// One for each split of decode attention, by the rule in `shaders/attention/splits.wgsl`.
    Splits {
        keys: u32,
        most: u32,
        mask: Mask,
    },
    /// One if there are more keys than this, else none.
    IfSplit {
        keys: u32,
        mask: Mask,
    },
}

impl Count {
    pub fn of(self, span: Span) -> u32 {
        match self {
            Self::Fixed(count) => count,
            Self::Rows(each) => span.rows.div_ceil(each),
            Self::Tiles { stride, each } => {
                let stride = if stride == 0 { span.keys.max(1) } else { stride };
                span.rows / stride * stride.div_ceil(each)
            }
            Self::Splits { keys, most, mask } => span.visible(mask).div_ceil(keys).min(most),
            Self::IfSplit { keys, mask } => u32::from(span.visible(mask) > keys),
        }
    }
}

/// What a dispatch's matrix or attention takes, for pacing submissions and for benchmarks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Work {
    #[default]
    Little,
    Matrix {
        weights: u64,
        bytes: u64,
    },
    Attention(Heads, Mask),
}

impl Work {
    /// Multiply-adds, and the bytes of weights or cache that are read if each is read once.
    pub fn of(self, span: Span) -> [u64; 2] {
        let rows = u64::from(span.rows);
        match self {
            Self::Little => [0, 0],
            Self::Matrix { weights, bytes } => [rows * weights, bytes],
            Self::Attention(heads, mask) => {
                let keys = u64::from(match mask {
                    Mask::Causal => span.position + span.rows.div_ceil(2),
                    _ => span.visible(mask),
                });
                [2 * rows * keys * u64::from(heads.query_width()), 4 * keys * u64::from(heads.kv_width())]
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Dispatch {
    pub variant: KernelKey,
    pub bindings: Vec<Binding>,
    pub grid: [Count; 2],
    pub work: Work,
    /// The index of the operation that it is part of.
    pub op: usize,
}

impl Dispatch {
    pub fn bind(&mut self, name: &'static str, buffer: BufferId) -> &mut Self {
        self.bindings.push((name, buffer));
        self
    }
}

/// Operations on the buffers of a [`Plan`](crate::Plan), in order.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) tuning: Tuning,
    pub(crate) span: BufferId,
    pub(crate) single_row: bool,
    pub(crate) ops: Vec<Op>,
    pub(crate) dispatches: Vec<Dispatch>,
    /// Each input that is narrowed, with its width and the words of a narrowed row.
    pub(crate) narrowed: Vec<(BufferId, u32, u32)>,
}

impl Program {
    /// Starts a program for any number of rows. `span` is the buffer that will hold the [`Span`].
    pub fn for_rows(tuning: Tuning, span: BufferId) -> Self {
        Self { tuning, span, single_row: false, ops: Vec::new(), dispatches: Vec::new(), narrowed: Vec::new() }
    }

    /// Starts a program for one row, whose operations take their decode forms.
    pub fn for_one_row(tuning: Tuning, span: BufferId) -> Self {
        Self { single_row: true, ..Self::for_rows(tuning, span) }
    }

    /// A program of the same kind, with nothing recorded.
    pub(crate) fn emptied(&self, tuning: Tuning) -> Self {
        Self { single_row: self.single_row, ..Self::for_rows(tuning, self.span) }
    }

    /// The buffer that holds its [`Span`].
    pub fn span(&self) -> BufferId {
        self.span
    }

    /// The kernel of each dispatch.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelKey> {
        self.dispatches.iter().map(|dispatch| &dispatch.variant)
    }

    /// The most workgroups that any of its dispatches has along an axis, for `span`.
    pub fn most_workgroups(&self, span: Span) -> u32 {
        self.dispatches.iter().flat_map(|dispatch| dispatch.grid).map(|count| count.of(span)).max().unwrap_or(0)
    }

    pub(crate) fn dispatch(&mut self, variant: KernelKey, grid: [Count; 2]) -> &mut Dispatch {
        let Variants { subgroups, unchecked, .. } = self.tuning.variants;
        let variant = variant.flag("SUBGROUPS", subgroups).flag("UNCHECKED", unchecked);
        let bindings = vec![("span", self.span)];
        self.dispatches.push_mut(Dispatch { variant, bindings, grid, work: Work::default(), op: self.ops.len() })
    }
}

impl Plan {
    /// Adds the scratch space that a finished program's kernel variants need.
    pub fn provide_for(&mut self, program: &Program) {
        for &(input, width, row_words) in &program.narrowed {
            let rows = self.buffers[input.index].bytes / 4 / u64::from(width);
            let bytes = &mut self.buffers[BufferId::OPERANDS.index].bytes;
            *bytes = (4 * rows * u64::from(row_words)).max(*bytes);
        }
    }
}
