//! The list of buffers that a model needs.

mod matrix;
mod span;

pub use matrix::{Matrix, Segment};
pub use span::Span;

/// A buffer under the name that a kernel gives it.
pub(crate) type Binding = (&'static str, BufferId);

/// A buffer of a [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId {
    pub(crate) index: usize,
    pub(crate) offset: u64,
}

impl BufferId {
    /// The alignment of a binding within a buffer.
    pub const ALIGNMENT: u64 = 256;

    /// Where a matmul's input is narrowed to f16 or int8. Every plan starts with it.
    pub(crate) const OPERANDS: Self = Self { index: 0, offset: 0 };

    /// The same buffer, which kernels see from byte `offset` on, a multiple of [`Self::ALIGNMENT`].
    /// The host still addresses it from its start.
    pub fn starting_at(self, offset: u64) -> Self {
        Self { offset, ..self }
    }
}

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Parameters of the model.
    Weights,
    /// Grows with the context: keys, values and rotary angles.
    Cache,
    /// Activations and small state.
    Scratch,
    /// Carries results to the host. Kernels cannot bind it.
    Readback,
}

/// An entry of a [`Plan`].
#[derive(Clone, Debug)]
pub struct PlannedBuffer {
    /// Its name in errors and GPU debuggers.
    pub label: String,
    /// What it is for.
    pub role: Role,
    /// Its size.
    pub bytes: u64,
}

/// Every buffer that will be allocated, known before a device is touched.
#[derive(Clone, Debug)]
pub struct Plan {
    binding_limit: u64,
    /// The most bytes in a segment of a matrix. It starts as the binding limit.
    pub segment_limit: u64,
    pub(crate) buffers: Vec<PlannedBuffer>,
}

impl Plan {
    /// Starts a plan whose matrices are cut into segments of at most `binding_limit` bytes.
    pub fn new(binding_limit: u64) -> Self {
        let mut plan = Self { binding_limit, segment_limit: binding_limit, buffers: Vec::new() };
        plan.buffer("narrowed operands", Role::Scratch, 0);
        plan
    }

    /// The most bytes that one buffer may have.
    pub fn binding_limit(&self) -> u64 {
        self.binding_limit
    }

    /// Declares a buffer.
    pub fn buffer(&mut self, label: impl Into<String>, role: Role, bytes: u64) -> BufferId {
        self.buffers.push(PlannedBuffer { label: label.into(), role, bytes: bytes.max(1).next_multiple_of(16) });
        BufferId { index: self.buffers.len() - 1, offset: 0 }
    }

    /// Declares scratch space for `rows` rows of `width` 32-bit values.
    pub fn rows(&mut self, label: &str, rows: u32, width: u32) -> BufferId {
        self.buffer(label, Role::Scratch, 4 * u64::from(rows) * u64::from(width))
    }

    /// Declares a buffer for a [`Span`].
    pub fn span(&mut self) -> BufferId {
        self.buffer("span", Role::Scratch, Span::BUFFER_BYTES)
    }

    /// The buffers, in the order of their declaration.
    pub fn buffers(&self) -> &[PlannedBuffer] {
        &self.buffers
    }

    /// The bytes that buffers with this role take.
    pub fn bytes(&self, role: Role) -> u64 {
        self.buffers.iter().filter(|buffer| buffer.role == role).map(|buffer| buffer.bytes).sum()
    }
}
