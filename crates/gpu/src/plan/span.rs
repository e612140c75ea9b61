//! The rows that a run works on.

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
    /// Where `first_group` is in a span's buffer. See `shaders/common/span.wgsl`.
    pub(crate) const FIRST_GROUP_OFFSET: u64 = 16;
    pub(crate) const BUFFER_BYTES: u64 = 32;

    /// `rows` rows from slot `position` on.
    pub fn new(rows: u32, position: u32) -> Self {
        Self { rows, position, keys: 0 }
    }
}
