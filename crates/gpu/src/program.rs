//! A recorded list of dispatches. The operations that add to it are in `ops`.

use ocellus_shaders::Variant;

use crate::{BufferId, Mask, Tuning};

/// The rows that a run works on. Kernels read it from a buffer, so one program serves every length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Span {
    /// How many rows there are.
    pub rows: u32,
    /// The cache slot of the first.
    pub position: u32,
    /// The number of keys, for the masks that take one.
    pub keys: u32,
}

impl Span {
    /// `rows` rows from slot `position` on.
    pub fn new(rows: u32, position: u32) -> Self {
        Self { rows, position, keys: 0 }
    }

    /// How many keys the one row of a decode step sees.
    fn visible(self, mask: Mask) -> u32 {
        if mask == Mask::Cross { self.keys } else { self.position + self.rows }
    }
}

/// The number of workgroups along an axis.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    Fixed(u32),
    /// One for every so many rows.
    Rows(u32),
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
            Self::Splits { keys, most, mask } => span.visible(mask).div_ceil(keys).min(most),
            Self::IfSplit { keys, mask } => u32::from(span.visible(mask) > keys),
        }
    }
}

/// Roughly how many multiply-adds a dispatch does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub per_row: u64,
    pub per_row_and_key: u64,
}

impl Work {
    pub fn of(self, span: Span) -> u64 {
        u64::from(span.rows)
            * (self.per_row + self.per_row_and_key * u64::from(span.keys.max(span.position + span.rows)))
    }
}

/// A buffer under the name that a kernel gives it.
pub(crate) type Binding = (&'static str, BufferId);

#[derive(Clone, Debug)]
pub(crate) struct Dispatch {
    pub variant: Variant,
    pub bindings: Vec<Binding>,
    pub grid: [Count; 2],
    pub work: Work,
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
    pub(crate) dispatches: Vec<Dispatch>,
}

impl Program {
    /// Starts a program for any number of rows. `span` is the buffer that will hold the [`Span`].
    pub fn for_rows(tuning: Tuning, span: BufferId) -> Self {
        Self { tuning, span, single_row: false, dispatches: Vec::new() }
    }

    /// Starts a program for one row, whose operations take their decode forms.
    pub fn for_one_row(tuning: Tuning, span: BufferId) -> Self {
        Self { single_row: true, ..Self::for_rows(tuning, span) }
    }

    /// The buffer that holds its [`Span`].
    pub fn span(&self) -> BufferId {
        self.span
    }

    /// The most workgroups that any of its dispatches has along an axis, for `span`.
    pub fn most_workgroups(&self, span: Span) -> u32 {
        self.dispatches.iter().flat_map(|dispatch| dispatch.grid).map(|count| count.of(span)).max().unwrap_or(0)
    }

    pub(crate) fn dispatch(&mut self, variant: Variant, grid: [Count; 2]) -> &mut Dispatch {
        let bindings = vec![("span", self.span)];
        self.dispatches.push_mut(Dispatch { variant, bindings, grid, work: Work::default() })
    }
}
