//! One run of a kernel: its buffers, its workgroups and its cost.

use ocellus_plan::{BufferId, Heads, List, Spans};
use ocellus_shaders::KernelKey;

/// A buffer that the kernels need and a plan does not know of. All programs share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Own {
    /// The list of spans with this number.
    Spans(usize),
    /// A matmul's input, narrowed to f16 or int8.
    Operands,
    /// What each split of decode attention has summed.
    Partials,
    /// The logits after biases and penalties.
    Scores,
    /// The best token of each part of the vocabulary.
    BestTokens,
    /// The token that was drawn from each part.
    DrawnTokens,
    /// The passes of a search for the tokens to keep take turns to write two of these.
    Search(u32),
    /// It carries the result of one of the steps in flight to the host. Kernels cannot bind it.
    Result(u32),
}

impl Own {
    pub fn label(self) -> &'static str {
        match self {
            Self::Spans(_) => "spans",
            Self::Operands => "narrowed operands",
            Self::Partials => "attention partials",
            Self::Scores => "token scores",
            Self::BestTokens => "best tokens",
            Self::DrawnTokens => "drawn tokens",
            Self::Search(_) => "a search for the tokens to keep",
            Self::Result(_) => "a step's result",
        }
    }
}

/// The buffer behind one of a kernel's bindings.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Planned(BufferId),
    Own(Own),
}

impl From<BufferId> for Source {
    fn from(buffer: BufferId) -> Self {
        Self::Planned(buffer)
    }
}

impl From<Own> for Source {
    fn from(own: Own) -> Self {
        Self::Own(own)
    }
}

/// The number of workgroups along an axis.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    Fixed(u32),
    /// There is one for every so many rows.
    Rows(u32),
    /// The same, but there is none for one row alone.
    RowsIfSeveral(u32),
    /// There is one for one row alone, and else none.
    IfAlone,
    /// There are so many for each row.
    PerRow(u32),
    /// There is one for every so many rows of each span.
    SpanRows(u32),
    /// There is one for each split of the longest row of decode attention, by the rule in `shaders/attention/splits.wgsl`.
    Splits {
        keys: u32,
        most: u32,
        window: Option<u32>,
    },
    /// There is one if a row of a decode step sees more keys than this, and else none.
    IfSplit {
        keys: u32,
        window: Option<u32>,
    },
}

impl Count {
    fn of(self, spans: &Spans) -> u32 {
        let step_keys = |window| {
            spans.all().iter().map(|span| span.keys_within(span.rows.start, window).len() as u32).max().unwrap_or(0)
        };
        match self {
            Self::Fixed(count) => count,
            Self::Rows(each) => spans.rows().div_ceil(each),
            Self::RowsIfSeveral(each) if spans.rows() > 1 => spans.rows().div_ceil(each),
            Self::RowsIfSeveral(_) => 0,
            Self::IfAlone => u32::from(spans.rows() == 1),
            Self::PerRow(count) => count * spans.rows(),
            Self::SpanRows(each) => spans.all().iter().map(|span| (span.rows.len() as u32).div_ceil(each)).sum(),
            Self::Splits { keys, most, window } => step_keys(window).div_ceil(keys).min(most),
            Self::IfSplit { keys, window } => u32::from(step_keys(window) > keys),
        }
    }
}

/// What a dispatch's matrix or attention takes, for pacing submissions and for benchmarks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    Little,
    Matrix {
        weights: u64,
        bytes: u64,
    },
    /// It has the heads and the window.
    Attention(Heads, Option<u32>),
}

/// The [`Work`] of a dispatch in one run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub multiply_adds: u64,
    /// The weights or cache that are read, if each is read once.
    pub bytes: u64,
}

impl Work {
    /// Its cost, if fewer rows than `least_rows` take as long as that many.
    pub fn cost(self, spans: &Spans, least_rows: u64) -> Cost {
        match self {
            Self::Little => Cost::default(),
            Self::Matrix { weights, bytes } => {
                Cost { multiply_adds: least_rows.max(spans.rows().into()) * weights, bytes }
            }
            Self::Attention(heads, window) => {
                let mut cost = Cost::default();
                for span in spans.all() {
                    let middle_row = span.rows.start.midpoint(span.rows.end - 1);
                    let keys = span.keys_within(middle_row, window).len() as u64;
                    let rows = least_rows.max(span.rows.len() as u64);
                    cost.multiply_adds += 2 * rows * keys * u64::from(heads.query_width());
                    cost.bytes += 4 * keys * u64::from(heads.kv_width());
                }
                cost
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Dispatch {
    pub variant: KernelKey,
    /// Buffers under the names that the kernel gives them.
    pub bindings: Vec<(&'static str, Source)>,
    pub grid: [Count; 2],
    pub work: Work,
    pub list: List,
}

impl Dispatch {
    pub fn bind(&mut self, name: &'static str, buffer: impl Into<Source>) -> &mut Self {
        self.bindings.push((name, buffer.into()));
        self
    }

    pub fn bind_if_present(&mut self, name: &'static str, buffer: Option<BufferId>) -> &mut Self {
        self.bindings.extend(buffer.map(|buffer| (name, buffer.into())));
        self
    }

    /// Its workgroups across and down, when its list holds `spans`.
    pub fn groups(&self, spans: &Spans) -> [u32; 2] {
        self.grid.map(|count| count.of(spans))
    }
}
