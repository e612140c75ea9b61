//! A list of spans as `shaders/common/spans.wgsl` reads it.

use bytemuck::{Pod, Zeroable};
use ocellus_plan::Spans;

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Span {
    rows: u32,
    state: u32,
    position: u32,
    first_key: u32,
    keys: u32,
    first_row_keys: u32,
    padding: [u32; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SpansUniform {
    rows: u32,
    position: u32,
    /// The workgroup at which the present piece of a dispatch starts.
    pub first_group: [u32; 2],
    list: [Span; Spans::MOST],
}

impl SpansUniform {
    pub fn of(spans: &Spans) -> Self {
        let mut uniform = Self { rows: spans.rows(), position: spans.position(), ..Self::zeroed() };
        for (entry, span) in uniform.list.iter_mut().zip(spans.all()) {
            *entry = Span {
                rows: span.rows.len() as u32,
                state: span.state,
                position: span.position,
                padding: [0; 2],
                first_key: span.keys.start,
                keys: span.keys.len() as u32,
                first_row_keys: span.keys_of(span.rows.start).len() as u32,
            };
        }
        uniform
    }
}
