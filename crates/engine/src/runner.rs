//! A model on a device: encoding pictures, prefill and decode steps.

use std::collections::VecDeque;

use ocellus_gpu::{Buffer, BufferId, Commands, Gpu, Memory, Picture, Reading, Runnable, Sampling, Span, Submission};

use crate::model::{DecoderPlan, Model, Step};
use crate::prompt::PromptPicture;
use crate::{Cancel, ErrorCode, Result};

pub(crate) struct Runner {
    pub model: Model,
    pub plan: DecoderPlan,
    prefill: Runnable,
    first_token: Runnable,
    step: Runnable,
    /// The vision programs, each with its span buffer.
    vision: Vec<(Runnable, BufferId)>,
    memory: Memory,
    pub gpu: Gpu,
}

/// A picture's rows of embeddings, and the places in the prompt that they take.
pub(crate) struct Embeddings<'a> {
    rows: Buffer,
    slots: &'a [u32],
}

/// Keeps one submission queued behind the one that runs: the GPU stays busy, and cancelling is quick.
struct Pacer<'a> {
    gpu: &'a Gpu,
    cancel: &'a Cancel,
    last: Option<Submission>,
}

impl Pacer<'_> {
    async fn run(&mut self, runnable: &Runnable, span_buffer: &Buffer, span: Span) -> Result<()> {
        self.gpu.write(span_buffer, 0, &[span]);
        for part in runnable.in_parts(self.gpu, span) {
            self.cancel.check()?;
            if let Some(previous) = self.last.replace(part.submit()) {
                previous.wait(self.gpu).await?;
            }
        }
        Ok(())
    }
}

impl Runner {
    /// Compiles and binds every program.
    pub fn new(gpu: Gpu, memory: Memory, model: Model, plan: DecoderPlan) -> Self {
        gpu.write(&memory[plan.rotations], 0, &model.decoder.rope.table(plan.context));
        let [prefill, first_token, step] =
            [&plan.prefill, &plan.first_token, &plan.step].map(|program| memory.bind(&gpu, program));
        let programs = model.vision.iter().flat_map(|vision| vision.programs());
        let vision = programs.map(|program| (memory.bind(&gpu, program), program.span())).collect();
        Self { model, plan, prefill, first_token, step, vision, memory, gpu }
    }

    fn row_bytes(&self) -> u64 {
        4 * u64::from(self.model.decoder.spec.width)
    }

    pub async fn encode<'a>(&self, picture: &'a PromptPicture<'_>, cancel: &Cancel) -> Result<Embeddings<'a>> {
        let (gpu, memory) = (&self.gpu, &self.memory);
        let mut pacer = Pacer { gpu, cancel, last: None };
        let mut pictures = vec![Picture::upload(gpu, picture.file.size, &picture.file.decode()?)?];
        let output = gpu.buffer("a picture's embeddings", u64::from(picture.layout.rows()) * self.row_bytes())?;
        let mut filled = 0;
        for step in &picture.layout.steps {
            match *step {
                Step::Resize { picture, size, filter } => pictures.push(pictures[picture].resize(gpu, size, filter)?),
                Step::Tile { picture, origin, ref patches, output } => {
                    pictures[picture].patches(gpu, patches, origin, &memory[output])?
                }
                Step::Write { buffer, ref words } => gpu.write(&memory[buffer], 0, words),
                Step::Run { program, rows } => {
                    let (runnable, span) = &self.vision[program];
                    pacer.run(runnable, &memory[*span], Span { rows, position: 0 }).await?;
                }
                Step::Emit { buffer, rows } => {
                    let (mut commands, bytes) = (Commands::new(gpu), u64::from(rows) * self.row_bytes());
                    commands.copy(&memory[buffer], 0, &output, filled, bytes);
                    commands.send();
                    filled += bytes;
                }
            }
        }
        gpu.flush().await?;
        Ok(Embeddings { rows: output, slots: &picture.slots })
    }

    /// Reads a prompt of at least one token into the cache.
    pub async fn prefill(&self, ids: &[u32], pictures: &[Embeddings<'_>], cancel: &Cancel) -> Result<()> {
        let (gpu, memory, plan, row_bytes) = (&self.gpu, &self.memory, &self.plan, self.row_bytes());
        let mut pacer = Pacer { gpu, cancel, last: None };
        for (position, ids) in (0..).step_by(plan.prefill_rows as usize).zip(ids.chunks(plan.prefill_rows as usize)) {
            let span = Span { rows: ids.len() as u32, position };
            let (mut ids, mut copies) = (ids.to_vec(), Commands::new(gpu));
            for picture in pictures {
                let [first, end] =
                    [position, position + span.rows].map(|bound| picture.slots.partition_point(|&slot| slot < bound));
                let mut source = first as u64 * row_bytes;
                for run in picture.slots[first..end].chunk_by(|a, b| a + 1 == *b) {
                    let (row, bytes) = (run[0] - position, run.len() as u64 * row_bytes);
                    copies.copy(&picture.rows, source, &memory[plan.stream], u64::from(row) * row_bytes, bytes);
                    // The embedding kernel leaves the rows of such an id alone.
                    ids[row as usize..][..run.len()].fill(u32::MAX);
                    source += bytes;
                }
            }
            gpu.write(&memory[plan.ids], 0, &ids);
            copies.send();
            pacer.run(&self.prefill, &memory[plan.span], span).await?;
        }
        let (mut commands, last) = (Commands::new(gpu), (ids.len() as u64 - 1) % u64::from(plan.prefill_rows));
        commands.copy(&memory[plan.stream], last * row_bytes, &memory[plan.last_row], 0, row_bytes);
        commands.send();
        Ok(())
    }

    /// Starts generating at most `limit` tokens after a prefill of `prompt_tokens`.
    pub fn generate(&self, prompt_tokens: u32, limit: u32, sampling: Sampling, with_logits: bool) -> Generation<'_> {
        self.gpu.write(&self.memory[self.plan.sampler.settings], 0, &[sampling]);
        let limit = limit.min(self.plan.context - prompt_tokens);
        Generation { runner: self, prompt_tokens, limit, with_logits, submitted: 0, in_flight: VecDeque::new() }
    }
}

/// Tokens as the GPU picks them. Each step feeds the next on the GPU, so several are in flight.
pub(crate) struct Generation<'a> {
    runner: &'a Runner,
    prompt_tokens: u32,
    limit: u32,
    with_logits: bool,
    submitted: u32,
    in_flight: VecDeque<Reading<'a>>,
}

impl Generation<'_> {
    /// The next token with its logits, if those were asked for. `None` means that the limit is reached.
    pub async fn next(&mut self) -> Result<Option<(u32, Vec<f32>)>> {
        while self.submitted < self.limit && self.in_flight.len() < self.runner.plan.readbacks.len() {
            self.submit();
        }
        let Some(reading) = self.in_flight.pop_front() else { return Ok(None) };
        let words: Vec<u32> = reading.take(&self.runner.gpu).await?;
        if words[0] >= self.runner.plan.vocabulary {
            let message =
                "the model's output is not finite: its weights are damaged, or the GPU driver computes wrongly";
            return Err(ErrorCode::GpuFailure.with(message));
        }
        Ok(Some((words[0], bytemuck::cast_slice(&words[1..]).to_vec())))
    }

    fn submit(&mut self) {
        let Runner { gpu, memory, plan, first_token, step, .. } = self.runner;
        let mut commands = Commands::new(gpu);
        let span = Span { rows: 1, position: self.prompt_tokens + self.submitted - 1 };
        if self.submitted == 0 { first_token } else { step }.record(&mut commands, span);

        let readback = &memory[plan.readbacks[self.submitted as usize % plan.readbacks.len()]];
        let logit_bytes = if self.with_logits { 4 * u64::from(plan.vocabulary) } else { 0 };
        commands.copy(&memory[plan.ids], 0, readback, 0, 4);
        if self.with_logits {
            commands.copy(&memory[plan.logits], 0, readback, 4, logit_bytes);
        }
        self.in_flight.push_back(commands.submit_and_read(readback, 4 + logit_bytes));
        self.submitted += 1;
    }
}
