//! Checking a model's kernels against results from the host, since some drivers compute wrong values silently.
//!
//! A kernel is compiled for its shapes, and a driver may get one shape right and another wrong. So each operation is
//! recorded again as it is, on buffers of made-up values, and runs in the very pipelines that the model will use.

mod attention;
mod linear;
mod picture;
mod probe;
mod rows;
mod sample;
mod weights;

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use ocellus_shaders::KernelKey;
pub use weights::RandomQuad;

use crate::device::pipeline::summary;
use crate::ops::Op;
use crate::{Error, Gpu, Program, Result, Tuning};
use probe::Probe;

/// The kernels of one operation, which are tested together.
#[derive(Clone)]
pub struct Subject {
    /// The operation, with an empty program of the kind that it was in. The picture kernels have neither.
    recorded: Option<(Op, Program)>,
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
    /// Enough operations of these programs to use each of their kernels.
    pub fn all_of<'a>(programs: impl IntoIterator<Item = &'a Program>) -> Vec<Self> {
        let mut seen = HashSet::new();
        let mut subjects = Vec::new();
        for program in programs {
            for dispatches in program.dispatches.chunk_by(|a, b| a.op == b.op) {
                let known = seen.len();
                seen.extend(dispatches.iter().map(|dispatch| &dispatch.variant));
                if seen.len() > known {
                    subjects.push(Self::of(&program.ops[dispatches[0].op], program.emptied(program.tuning)));
                }
            }
        }
        subjects
    }

    /// The kernels that resize pictures and cut them into patches.
    pub fn pictures() -> Self {
        Self { recorded: None, kernels: crate::picture::KERNELS.map(crate::picture::variant).to_vec() }
    }

    fn of(op: &Op, empty: Program) -> Self {
        let mut program = empty.clone();
        program.record(op.clone());
        let mut kernels: Vec<KernelKey> = program.dispatches.into_iter().map(|dispatch| dispatch.variant).collect();
        kernels.dedup();
        Self { recorded: Some((op.clone(), empty)), kernels }
    }

    /// The same operation, with the kernels of another tuning.
    pub fn with(&self, tuning: Tuning) -> Self {
        self.recorded.as_ref().map_or_else(|| self.clone(), |(op, empty)| Self::of(op, empty.emptied(tuning)))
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
    pub fn fingerprint(&self) -> u64 {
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
    pub async fn test(&self, subject: &Subject) -> Result<Verdict> {
        let (finding, rejection) = self.catching_rejections(self.examine(subject)).await;
        match (finding, rejection) {
            (Err(error @ (Error::OutOfMemory | Error::TooLarge { .. })), _) => Err(error),
            (_, Some(rejection)) | (Err(Error::Rejected(rejection)), None) => Ok(Verdict::Failed(one_line(&rejection))),
            (finding, None) => Ok(finding?.map_or_else(Verdict::Failed, |()| Verdict::Passed)),
        }
    }

    async fn examine(&self, subject: &Subject) -> Result<Finding> {
        let Some((op, empty)) = &subject.recorded else { return picture::check(self).await };
        let probe = Probe::new(self, empty);
        match op {
            Op::LookUp(op) => rows::check_look_up(probe, op).await,
            Op::Add(op) => rows::check_add(probe, op).await,
            Op::Normalize(op) => rows::check_norm(probe, op).await,
            Op::Multiply(op) => linear::check(probe, op).await,
            Op::Attend(op) => attention::check(probe, op).await,
            Op::Sample(op) => sample::check(probe, op).await,
        }
    }
}
