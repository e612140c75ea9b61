//! A plan on a GPU. Its buffers, pipelines and bind groups are made once, and after that a run creates nothing.

mod memory;
mod noise;
mod queue;

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use async_trait::async_trait;
use bytemuck::Zeroable;
use ocellus_plan::{
    Backend, BufferId, Command, Counters, GoesOn, KernelTime, Lease, List, Patches, Pictures, Place, Plan, ProgramId,
    Resize, Result, Rgb, Segment, Ticket,
};

use crate::device::pipeline::Kernel;
use crate::device::{Gpu, Submission};
use crate::lower::{Dispatch, Lowered, Own, SpansUniform};
use crate::picture::{self, Picture};
use memory::Memory;
use queue::Queueing;

/// The [`Backend`] of a GPU.
pub struct GpuBackend {
    /// If it is set, runs are cut after so much work, whatever time that takes. The work of a decode step is the bytes
    /// that it reads, and that of any other run is its multiply-adds.
    pub submission_work: Option<u64>,
    pub(crate) lowered: Lowered,
    /// For each program, the kernel of each dispatch. They are bound when they are first needed.
    kernels: Vec<OnceCell<Vec<Kernel>>>,
    /// What the buffer of each list of spans holds.
    lists: RefCell<Vec<SpansUniform>>,
    /// The parts of long runs that may not have finished, the oldest first.
    in_flight: RefCell<VecDeque<Submission>>,
    takes_pictures: bool,
    pub(crate) memory: Memory,
    gpu: Rc<Gpu>,
}

impl GpuBackend {
    /// Allocates the buffers of a plan and of its `lowered` programs.
    pub async fn allocate(gpu: &Rc<Gpu>, plan: &Plan, lowered: Lowered) -> Result<Self> {
        Ok(Self {
            submission_work: None,
            memory: Memory::allocate(gpu, plan, &lowered).await?,
            kernels: lowered.programs.iter().map(|_| OnceCell::new()).collect(),
            lowered,
            lists: RefCell::default(),
            in_flight: RefCell::default(),
            takes_pictures: plan.takes_pictures,
            gpu: Rc::clone(gpu),
        })
    }

    /// A program's dispatches with their kernels, which are compiled now if they were not before.
    pub(crate) fn dispatches(&self, program: ProgramId) -> impl Iterator<Item = (&Dispatch, &Kernel)> {
        self.lowered.programs[program.index()].dispatches.iter().zip(self.bound(program.index()))
    }

    fn bound(&self, program: usize) -> &[Kernel] {
        let bind = |dispatch: &Dispatch| {
            let held: Vec<_> =
                dispatch.bindings.iter().map(|&(name, source)| (name, self.memory.behind(source))).collect();
            let buffers: Vec<_> = held.iter().map(|(name, buffer)| (*name, &**buffer)).collect();
            self.gpu.kernel(&dispatch.variant, &buffers)
        };
        self.kernels[program].get_or_init(|| self.lowered.programs[program].dispatches.iter().map(bind).collect())
    }

    fn list_holds(&self, list: List, spans: &SpansUniform) -> bool {
        self.lists.borrow().get(list.0) == Some(spans)
    }

    /// Has a list hold `spans` from the next submission on.
    pub(crate) fn write_list(&self, list: List, spans: SpansUniform) {
        let mut lists = self.lists.borrow_mut();
        if lists.len() <= list.0 {
            lists.resize(list.0 + 1, SpansUniform::zeroed());
        }
        lists[list.0] = spans;
        self.gpu.write(&self.memory.behind(Own::Spans(list.0).into()), 0, &[spans]);
    }
}

#[async_trait(?Send)]
impl Backend for GpuBackend {
    async fn compile(&self) {
        let for_pictures = if self.takes_pictures { &picture::kernels()[..] } else { &[] };
        self.gpu.compile_ahead(&mut self.lowered.kernels().chain(for_pictures)).await;
        for program in 0..self.kernels.len() {
            self.bound(program);
        }
    }

    fn write_bytes(&self, to: Place, bytes: &[u8]) {
        self.gpu.write(&self.memory.get(to.buffer), to.offset, bytes);
    }

    async fn submit(&self, commands: &[Command], goes_on: GoesOn<'_>) -> Result<Ticket> {
        Queueing::new(self, goes_on).submit(commands).await
    }

    fn lease(&self, label: &str, bytes: u64) -> Result<Lease> {
        self.memory.lease(&self.gpu, label, bytes)
    }

    fn pictures(&self, source: Rgb) -> Result<Box<dyn Pictures + '_>> {
        Ok(Box::new(GpuPictures { backend: self, all: vec![Picture::upload(&self.gpu, source)?] }))
    }

    fn is_lost(&self) -> bool {
        self.gpu.is_lost()
    }

    fn counters(&self) -> Counters {
        self.gpu.counters()
    }

    fn randomize_weights(&self, segment: &Segment) -> Result<()> {
        self.fill_segment(segment)
    }

    fn randomize_values(&self, buffer: BufferId) -> Result<()> {
        self.fill_with_singles(buffer)
    }

    fn start_profile(&self) {
        self.gpu.start_profile();
    }

    async fn finish_profile(&self) -> Result<Vec<KernelTime>> {
        self.gpu.finish_profile().await
    }
}

struct GpuPictures<'a> {
    backend: &'a GpuBackend,
    all: Vec<Picture>,
}

impl Pictures for GpuPictures<'_> {
    fn resize(&mut self, picture: usize, resize: &Resize) -> Result<()> {
        self.all.push(self.all[picture].resized(&self.backend.gpu, resize)?);
        Ok(())
    }

    fn cut(&self, picture: usize, origin: [u32; 2], patches: &Patches, output: BufferId, first_row: u32) -> Result<()> {
        self.all[picture].patches(&self.backend.gpu, patches, origin, &self.backend.memory.get(output), first_row)
    }
}
