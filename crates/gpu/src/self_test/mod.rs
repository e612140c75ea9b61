//! Checking a model's kernels against results from the host, since some drivers compute wrong values silently.
//!
//! A kernel is compiled for its shapes, and a driver may get one shape right and another wrong. So each operation is
//! recorded again as it is, on buffers of made-up values, and runs in the very pipelines that the model will use.
//!
//! The expected values come from the interpreter's own functions. Interpreting a whole operation of a large model would
//! take seconds, so the made-up values repeat a few rows, and only those are worked out.

mod attention;
mod heads;
mod linear;
mod picture;
mod probe;
mod recurrent;
mod rows;
mod sample;
mod weights;

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use ocellus_plan::{Error, Form, Op, Plan, Result};
use ocellus_shaders::KernelKey;

use crate::device::pipeline::summary;
use crate::lower::{dispatches_of, unfused};
use crate::{Gpu, Tuning};
use probe::Probe;

/// The kernels of one operation, which are tested together.
#[derive(Clone)]
pub struct Subject {
    /// The picture kernels have no operation.
    recorded: Option<(Op, Form)>,
    tuning: Tuning,
    kernels: Vec<KernelKey>,
}

/// What a test found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The results are right.
    Passed,
    /// A result is wrong or a kernel does not compile, as the text says.
    Failed(String),
}

/// A test's own result: `Err` is the first wrong value.
type Finding = std::result::Result<(), String>;

impl Subject {
    /// Enough of a plan's operations to use each of its kernels.
    pub fn all_of(plan: &Plan, tuning: Tuning) -> Vec<Self> {
        let mut seen = HashSet::new();
        let mut subjects = Vec::new();
        for program in plan.programs() {
            for op in program.ops.iter().flat_map(|recorded| unfused(&recorded.op, program.form)) {
                // A batch has a second mat-vec for one row alone.
                let alone = matches!((&op, program.form), (Op::Multiply(_), Form::Batch(_))).then_some(Form::Step);
                for form in alone.into_iter().chain([program.form]) {
                    let subject = Self::new(Some((op.clone(), form)), tuning);
                    if !subject.kernels.iter().all(|kernel| seen.contains(kernel)) {
                        seen.extend(subject.kernels.iter().cloned());
                        subjects.push(subject);
                    }
                }
            }
        }
        subjects.extend(plan.takes_pictures.then(|| Self::new(None, tuning)));
        subjects
    }

    fn new(recorded: Option<(Op, Form)>, tuning: Tuning) -> Self {
        let mut kernels: Vec<KernelKey> = match &recorded {
            Some((op, form)) => dispatches_of(op, tuning, *form).into_iter().map(|dispatch| dispatch.variant).collect(),
            None => crate::picture::kernels().into(),
        };
        kernels.dedup();
        Self { recorded, tuning, kernels }
    }

    /// The same operation, with the kernels of another tuning.
    pub(crate) fn with(&self, tuning: Tuning) -> Self {
        Self::new(self.recorded.clone(), tuning)
    }

    /// Its kernels.
    pub fn kernels(&self) -> &[KernelKey] {
        &self.kernels
    }

    /// The names that its kernels have in profiles.
    pub fn name(&self) -> String {
        let mut names: Vec<String> = self.kernels.iter().map(summary).collect();
        names.dedup();
        names.join(" + ")
    }

    /// A hash of all that a driver is given to compile.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for kernel in &self.kernels {
            (kernel.expand().source, kernel.is_on("UNCHECKED")).hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// The start of a compiler's message, which may quote a whole kernel.
fn one_line(message: &str) -> String {
    format!("{:.400}", message.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Gpu {
    /// Runs the subject's kernels on made-up values. It takes memory for one copy of the operation's weights.
    pub async fn test(self: &Rc<Self>, subject: &Subject) -> Result<Verdict> {
        let (finding, rejection) = self.catching_rejections(self.examine(subject)).await;
        match (finding, rejection) {
            (Err(error @ (Error::OutOfMemory | Error::TooLarge { .. })), _) => Err(error),
            (_, Some(rejection)) | (Err(Error::Rejected(rejection)), None) => Ok(Verdict::Failed(one_line(&rejection))),
            (finding, None) => Ok(finding?.map_or_else(Verdict::Failed, |()| Verdict::Passed)),
        }
    }

    async fn examine(self: &Rc<Self>, subject: &Subject) -> Result<Finding> {
        let Some((op, form)) = &subject.recorded else { return picture::check(self).await };
        let probe = Probe::new(self, subject.tuning, *form);
        match op {
            Op::Embed(op) => rows::check_embed(probe, op).await,
            Op::Map(op) => rows::check_map(probe, op).await,
            Op::Normalize(op) => rows::check_norm(probe, op).await,
            Op::Multiply(op) => linear::check(probe, op).await,
            Op::PrepareHeads(op) => heads::check_prepare(probe, op).await,
            Op::Attend(op) => attention::check(probe, op).await,
            Op::Convolve(op) => recurrent::check_convolve(probe, op).await,
            Op::DeltaRule(op) => recurrent::check_delta_rule(probe, op).await,
            Op::Sample(op) => sample::check(probe, op).await,
        }
    }
}
