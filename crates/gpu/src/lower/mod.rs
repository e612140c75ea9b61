//! Turning a plan's operations into dispatches of kernels. It needs no device.

mod attention;
mod dispatch;
mod embed;
mod flash;
mod linear;
mod matmul;
mod matvec;
mod norm;
mod recurrent;
mod sample;
mod spans;
mod weights;

use std::collections::BTreeMap;

use ocellus_plan::{Form, List, Multiply, Normalize, Op, Plan, PlannedBuffer, Recorded, Role};
use ocellus_shaders::KernelKey;

use crate::{Tuning, Variants};
pub(crate) use dispatch::{Count, Dispatch, Own, Source, Work};
pub(crate) use matmul::Operands;
pub(crate) use spans::SpansUniform;

/// A plan's programs as dispatches, and the buffers that those need besides the plan's.
pub struct Lowered {
    pub(crate) programs: Vec<LoweredProgram>,
    pub(crate) own_bytes: BTreeMap<Own, u64>,
}

pub(crate) struct LoweredProgram {
    pub form: Form,
    pub dispatches: Vec<Dispatch>,
}

impl Lowered {
    /// Lowers every program with the kernels of this tuning.
    pub fn new(plan: &Plan, tuning: Tuning) -> Self {
        Self::with_tunings(plan, std::iter::repeat(tuning))
    }

    /// The same, with a tuning for each program.
    pub(crate) fn with_tunings(plan: &Plan, tunings: impl IntoIterator<Item = Tuning>) -> Self {
        let mut own_bytes = BTreeMap::new();
        let mut programs = Vec::new();
        for (program, tuning) in plan.programs().iter().zip(tunings) {
            let mut lowering = Lowering { own_bytes, ..Lowering::new(tuning, program.form, plan.buffers()) };
            for Recorded { op, list } in &program.ops {
                lowering.list = *list;
                unfused(op, program.form).for_each(|op| lowering.lower(&op));
            }
            own_bytes = lowering.own_bytes;
            programs.push(LoweredProgram { form: program.form, dispatches: lowering.dispatches });
        }
        if plan.step_result_bytes > 0 {
            for step in 0..plan.capacities.steps_in_flight {
                own_bytes.insert(Own::Result(step), plan.step_result_bytes);
            }
        }
        Self { programs, own_bytes }
    }

    /// The kernel of each dispatch.
    pub fn kernels(&self) -> impl Iterator<Item = &KernelKey> {
        self.programs.iter().flat_map(LoweredProgram::kernels)
    }

    pub(crate) fn own_buffers(&self) -> impl Iterator<Item = (Own, PlannedBuffer)> {
        self.own_bytes.iter().map(|(&own, &bytes)| (own, PlannedBuffer::new(own.label(), Role::Scratch, bytes)))
    }
}

impl LoweredProgram {
    pub fn kernels(&self) -> impl Iterator<Item = &KernelKey> {
        self.dispatches.iter().map(|dispatch| &dispatch.variant)
    }
}

/// The operation, taken apart where no kernel does all of it.
///
/// A mat-vec has an RMS norm built in. In a matmul, every column of workgroups would repeat the norm, so it runs once.
pub(crate) fn unfused(op: &Op, form: Form) -> impl Iterator<Item = Op> {
    let (first, second) = match op {
        Op::Multiply(multiply @ Multiply { input, norm: Some(before), linear, .. })
            if form == Form::Rows || before.norm.bias.is_some() =>
        {
            let (width, output) = (linear.matrix.width, before.scratch);
            let normalize = Normalize::rows(before.norm, width, *input, output);
            (Some(Op::Normalize(normalize)), Op::Multiply(Multiply { input: output, norm: None, ..multiply.clone() }))
        }
        _ => (None, op.clone()),
    };
    first.into_iter().chain([second])
}

/// The dispatches of one [`unfused`] operation.
pub(crate) fn dispatches_of(op: &Op, tuning: Tuning, form: Form) -> Vec<Dispatch> {
    let mut lowering = Lowering::new(tuning, form, &[]);
    lowering.lower(op);
    lowering.dispatches
}

/// A program that is being lowered. The files beside this one each add the methods for their operation.
struct Lowering<'a> {
    tuning: Tuning,
    form: Form,
    /// The plan's buffers, whose sizes decide those of some [`Own`] buffers.
    buffers: &'a [PlannedBuffer],
    /// The list of spans that the present operation works on.
    list: List,
    dispatches: Vec<Dispatch>,
    own_bytes: BTreeMap<Own, u64>,
}

impl<'a> Lowering<'a> {
    fn new(tuning: Tuning, form: Form, buffers: &'a [PlannedBuffer]) -> Self {
        Self { tuning, form, buffers, list: List::default(), dispatches: Vec::new(), own_bytes: BTreeMap::new() }
    }

    fn lower(&mut self, op: &Op) {
        match op {
            Op::Embed(op) => self.embed(op),
            Op::Map(op) => self.map(op),
            Op::Normalize(op) => self.normalize(op),
            Op::Multiply(op) if self.is_batch() => self.multiply_batch(op),
            Op::Multiply(op) => self.multiply(op),
            Op::PrepareHeads(op) => self.prepare_heads(op),
            Op::Attend(op) if self.form != Form::Rows => self.attend_in_splits(op),
            Op::Attend(op) => self.flash(op),
            Op::Convolve(op) => self.convolve(op),
            Op::DeltaRule(op) => self.delta_rule(op),
            Op::Sample(op) => self.sample(op),
        }
    }

    /// Makes sure that one of the back end's own buffers has so many 32-bit words.
    fn reserve(&mut self, own: Own, words: u64) -> Own {
        let bytes = self.own_bytes.entry(own).or_default();
        *bytes = (4 * words).max(*bytes);
        own
    }

    fn is_batch(&self) -> bool {
        matches!(self.form, Form::Batch(_))
    }

    fn dispatch(&mut self, variant: KernelKey, grid: [Count; 2]) -> &mut Dispatch {
        let Variants { subgroups, unchecked, .. } = self.tuning.variants;
        let variant = variant.flag("SUBGROUPS", subgroups).flag("UNCHECKED", unchecked).flag("BATCH", self.is_batch());
        let spans = self.reserve(Own::Spans(self.list.0), size_of::<SpansUniform>() as u64 / 4);
        let bindings = vec![("spans", spans.into())];
        self.dispatches.push_mut(Dispatch { variant, bindings, grid, work: Work::Little, list: self.list })
    }
}
