//! From pictures to their embeddings.

use std::rc::Rc;

use ocellus_gpu::{Buffer, Commands, Gpu, Picture, Span};

use super::{Pacer, Runner};
use crate::model::{PictureOp, TileShape};
use crate::prompt::PromptPicture;
use crate::{Cancel, Result};

/// A picture's source, and each picture that its plan has made of it so far.
pub(crate) struct Pictures(pub Vec<Picture>);

impl Pictures {
    pub fn upload(gpu: &Gpu, picture: &PromptPicture<'_>) -> Result<Self> {
        Ok(Self(vec![Picture::upload(gpu, picture.file.size, picture.file.decode()?)?]))
    }

    /// Makes the next picture, if that is what `op` does.
    pub fn follow(&mut self, gpu: &Gpu, op: &PictureOp) -> Result<()> {
        if let PictureOp::Resize { picture, size, window, filter } = *op {
            self.0.push(self.0[picture].resize_and_crop(gpu, size, window, filter)?);
        }
        Ok(())
    }
}

struct Encoder<'a> {
    runner: &'a Runner,
    pacer: Pacer<'a>,
    /// The shape of each tile in the batch.
    tile_shape: Option<TileShape>,
    /// For each tile that waits in the tower's input: the buffer and the row that its embeddings go to.
    waiting: Vec<(Rc<Buffer>, u32)>,
}

impl Runner {
    /// The embeddings of each picture that is `wanted`, from the cache where it has them.
    pub async fn encode(
        &self,
        pictures: &[PromptPicture<'_>],
        wanted: &[bool],
        cancel: &Cancel,
    ) -> Result<Vec<Option<Rc<Buffer>>>> {
        let pacer = Pacer::new(&self.gpu, cancel);
        let mut encoder = Encoder { runner: self, pacer, tile_shape: None, waiting: Vec::new() };
        let (mut all, mut fresh) = (Vec::new(), Vec::new());
        for (picture, &wanted) in pictures.iter().zip(wanted) {
            let twin = fresh.iter().find(|(key, _)| *key == picture.key).map(|(_, rows)| Rc::clone(rows));
            let known = twin.or_else(|| self.pictures.borrow_mut().get(&picture.key));
            all.push(match known {
                None if wanted => Some(Rc::clone(&fresh.push_mut((picture.key, encoder.add(picture).await?)).1)),
                known => known.filter(|_| wanted),
            });
        }
        if !fresh.is_empty() {
            encoder.run_batch().await?;
            self.gpu.flush().await?;
            fresh.iter().for_each(|(key, rows)| self.pictures.borrow_mut().put(*key, rows));
        }
        Ok(all)
    }
}

impl Encoder<'_> {
    /// Follows a picture's layout. Its last tiles may be left waiting for those of the next picture.
    async fn add(&mut self, picture: &PromptPicture<'_>) -> Result<Rc<Buffer>> {
        let (runner @ Runner { gpu, memory, .. }, plan) = (self.runner, &picture.plan);
        self.pacer.cancel.check()?;
        let mut pictures = Pictures::upload(gpu, picture)?;
        let (output, mut count) = (Rc::new(gpu.buffer("a picture's embeddings", runner.bytes(plan.rows()))?), 0);
        for op in &plan.ops {
            match *op {
                PictureOp::Resize { .. } => pictures.follow(gpu, op)?,
                PictureOp::Cut { picture, origin, ref patches, output, first_row } => {
                    let taken = self.tile_shape.map_or(0, |tile_shape| tile_shape.stride * self.waiting.len() as u32);
                    pictures.0[picture].patches(gpu, patches, origin, &memory[output], taken + first_row)?;
                }
                PictureOp::Write { buffer, ref words } => {
                    let words = words();
                    gpu.write(&memory[buffer], 4 * (words.len() * self.waiting.len()) as u64, &words);
                }
                PictureOp::Clear { buffer, ref values } => {
                    let mut commands = Commands::new(gpu);
                    commands.clear(&memory[buffer], 4 * values.start, 4 * (values.end - values.start));
                    commands.send();
                }
                PictureOp::Run { program, span } => self.run(program, span).await?,
                PictureOp::Copy { from, to, bytes } => {
                    let mut commands = Commands::new(gpu);
                    commands.copy(&memory[from.0], from.1, &memory[to.0], to.1, bytes);
                    commands.send();
                }
                PictureOp::FinishBatch => self.run_batch().await?,
                PictureOp::Emit { buffer, rows } => {
                    let mut commands = Commands::new(gpu);
                    commands.copy(&memory[buffer], 0, &output, runner.bytes(count), runner.bytes(rows));
                    commands.send();
                    count += rows;
                }
                PictureOp::Reserve(tile_shape) => {
                    if self.tile_shape != Some(tile_shape) {
                        self.run_batch().await?;
                        self.tile_shape = Some(tile_shape);
                    }
                }
                PictureOp::Join(tile_shape) => {
                    self.waiting.push((Rc::clone(&output), count));
                    count += tile_shape.tokens;
                    let room = runner.model.vision.as_ref().map_or(1, |vision| vision.tower().room(tile_shape));
                    if self.waiting.len() as u32 >= room {
                        self.run_batch().await?;
                    }
                }
            }
        }
        Ok(output)
    }

    async fn run(&mut self, program: usize, span: Span) -> Result<()> {
        let (runnable, span_buffer) = &self.runner.vision[program];
        self.pacer.run(runnable, &self.runner.memory[*span_buffer], span).await
    }

    async fn run_batch(&mut self) -> Result<()> {
        let (runner, tiles) = (self.runner, self.waiting.len() as u32);
        let Some(tile_shape) = self.tile_shape.filter(|_| tiles > 0) else { return Ok(()) };
        self.run(0, Span { rows: tiles * tile_shape.stride, position: 0, keys: tile_shape.rows }).await?;
        self.run(1, Span { rows: tiles * tile_shape.token_stride, position: 0, keys: tile_shape.rows }).await?;
        let (mut commands, size) = (Commands::new(&runner.gpu), runner.bytes(tile_shape.tokens));
        for (tile, (output, row)) in (0..).zip(&self.waiting) {
            commands.copy(
                &runner.memory[tile_shape.output],
                runner.bytes(tile * tile_shape.token_stride),
                output,
                runner.bytes(*row),
                size,
            );
        }
        commands.send();
        self.waiting.clear();
        Ok(())
    }
}
