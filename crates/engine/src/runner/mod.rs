//! A model on a device: encoding pictures, prefill and decode steps.

mod generation;
mod prefill;

use ocellus_gpu::{Buffer, BufferId, Commands, Gpu, Memory, Picture, Program, Runnable, Size, Span, Submission};

use crate::model::{DecoderPlan, Model, Step};
use crate::prompt::PromptPicture;
use crate::{Cancel, Result};

pub(crate) struct Runner {
    pub model: Model,
    pub plan: DecoderPlan,
    /// These three are the plan's programs.
    first_token: Runnable,
    text: [Runnable; 2],
    cross: Option<(Runnable, [Runnable; 2])>,
    /// The vision programs, each with its span buffer.
    vision: Vec<(Runnable, BufferId)>,
    memory: Memory,
    pub gpu: Gpu,
}

/// A picture's rows of embeddings, and the places in the prompt that stand for it.
pub(crate) struct Embeddings<'a> {
    rows: Buffer,
    count: u32,
    slots: &'a [u32],
    grid: Option<Size>,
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
        if !model.decoder.rope.varies() {
            gpu.write(&memory[plan.rotations], 0, &model.decoder.rope.table(&[], plan.context));
        }
        let bind = |program: &Program| memory.bind(&gpu, program);
        let (first_token, text) = (bind(&plan.first_token), plan.text.each_ref().map(bind));
        let cross = plan.cross.as_ref().map(|cross| (bind(&cross.picture), cross.text.each_ref().map(bind)));
        let programs = model.vision.iter().flat_map(|vision| &vision.tower().programs);
        let vision = programs.map(|program| (bind(program), program.span())).collect();
        Self { model, plan, first_token, text, cross, vision, memory, gpu }
    }

    /// The prefill and the step. Tokens that see no picture skip the cross-attention layers.
    fn text(&self, span: Span) -> &[Runnable; 2] {
        self.cross.as_ref().filter(|_| span.keys > 0).map_or(&self.text, |(_, text)| text)
    }

    /// The size of so many rows of the decoder.
    fn bytes(&self, rows: u32) -> u64 {
        4 * u64::from(rows) * u64::from(self.model.decoder.spec.width)
    }

    pub async fn encode<'a>(&self, picture: &'a PromptPicture<'_>, cancel: &Cancel) -> Result<Embeddings<'a>> {
        let (gpu, memory, layout) = (&self.gpu, &self.memory, &picture.layout);
        let mut pacer = Pacer { gpu, cancel, last: None };
        let mut pictures = vec![Picture::upload(gpu, picture.file.size, picture.file.decode()?)?];
        let (output, mut count) = (gpu.buffer("a picture's embeddings", self.bytes(layout.rows()))?, 0);
        for step in &layout.steps {
            match *step {
                Step::Resize { picture, size, window, filter } => {
                    pictures.push(pictures[picture].resize_and_crop(gpu, size, window, filter)?)
                }
                Step::Tile { picture, origin, ref patches, output, first_row } => {
                    pictures[picture].patches(gpu, patches, origin, &memory[output], first_row)?;
                }
                Step::Write { buffer, ref words } => gpu.write(&memory[buffer], 0, &words()),
                Step::Clear { buffer, ref values } => {
                    let mut commands = Commands::new(gpu);
                    commands.clear(&memory[buffer], 4 * values.start, 4 * (values.end - values.start));
                    commands.send();
                }
                Step::Run { program, rows, keys } => {
                    let (runnable, span) = &self.vision[program];
                    pacer.run(runnable, &memory[*span], Span { rows, position: 0, keys }).await?;
                }
                Step::Emit { buffer, rows } => {
                    let mut commands = Commands::new(gpu);
                    commands.copy(&memory[buffer], 0, &output, self.bytes(count), self.bytes(rows));
                    commands.send();
                    count += rows;
                }
            }
        }
        gpu.flush().await?;
        Ok(Embeddings { rows: output, count, slots: &picture.slots, grid: layout.grid })
    }
}
