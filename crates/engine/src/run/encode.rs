//! From pictures to their embeddings.

use ocellus_plan::{BufferId, Command, Lease, Patches};

use super::Runner;
use crate::model::{PictureOp, TileShape, Tower};
use crate::prompt::{PictureKey, PromptPicture};
use crate::{Cancel, Result};

struct Encoder<'a> {
    runner: &'a Runner,
    tower: &'a Tower,
    cancel: &'a Cancel,
    /// The shape of each tile in the batch.
    tile_shape: Option<TileShape>,
    waiting: Vec<WaitingTile>,
}

/// A tile in the tower's input, and where its tokens go.
struct WaitingTile {
    embeddings: Lease,
    first_row: u32,
    /// Those of its whole picture.
    all_tokens: u32,
}

impl Runner {
    /// The embeddings of each picture that is `wanted`, from the cache where it has them.
    pub async fn encode(
        &self,
        pictures: &[PromptPicture<'_>],
        wanted: &[bool],
        cancel: &Cancel,
    ) -> Result<Vec<Option<Lease>>> {
        let Some(vision) = &self.model.vision else { return Ok(Vec::new()) };
        let mut encoder =
            Encoder { runner: self, tower: vision.tower(), cancel, tile_shape: None, waiting: Vec::new() };
        let mut all = Vec::new();
        let mut fresh: Vec<(PictureKey, Lease)> = Vec::new();
        for (picture, &wanted) in pictures.iter().zip(wanted) {
            let twin = fresh.iter().find(|(key, _)| *key == picture.key).map(|(_, embeddings)| embeddings.clone());
            let known = twin.or_else(|| self.pictures.borrow_mut().get(&picture.key));
            all.push(match known {
                None if wanted => Some(fresh.push_mut((picture.key, encoder.add(picture).await?)).1.clone()),
                known => known.filter(|_| wanted),
            });
        }
        if !fresh.is_empty() {
            encoder.run_batch().await?;
            self.backend.flush().await?;
            fresh.iter().for_each(|(key, embeddings)| self.pictures.borrow_mut().put(*key, embeddings));
        }
        Ok(all)
    }
}

impl Encoder<'_> {
    /// Follows a picture's plan. Its last tiles may be left waiting for those of the next picture.
    async fn add(&mut self, picture: &PromptPicture<'_>) -> Result<Lease> {
        let runner = self.runner;
        self.cancel.check()?;
        let frames = picture.files.iter().map(|file| Ok(runner.backend.pictures(file.decode()?)?));
        let mut frames = frames.collect::<Result<Vec<_>>>()?;
        let all_tokens = picture.plan.rows();
        let embeddings =
            runner.backend.lease("a picture's embeddings", runner.model.decoder.picture_bytes(all_tokens))?;
        let mut next_row = 0;
        for op in &picture.plan.ops {
            match *op {
                PictureOp::Resize { picture, ref resize } => {
                    frames.iter_mut().try_for_each(|frame| frame.resize(picture, resize))?
                }
                PictureOp::Cut { picture, origin, ref patches, output, first_row } => {
                    let taken = self.tile_shape.map_or(0, |tile_shape| tile_shape.stride * self.waiting.len() as u32);
                    // Each frame also stands for those after it, until they come.
                    for (first_frame, frame) in (0..).zip(&frames) {
                        frame.cut(picture, origin, &Patches { first_frame, ..*patches }, output, taken + first_row)?;
                    }
                }
                PictureOp::Write { buffer, ref words } => {
                    let words = words();
                    runner.backend.write(buffer.at(4 * (words.len() * self.waiting.len()) as u64), &words);
                }
                PictureOp::Submit(ref commands) => runner.queue(commands, self.cancel).await?,
                PictureOp::FinishBatch => self.run_batch().await?,
                PictureOp::Emit { buffer, rows } => {
                    let to = embeddings.id.at(runner.bytes(next_row));
                    runner
                        .queue(&[Command::Copy { from: buffer.at(0), to, bytes: runner.bytes(rows) }], self.cancel)
                        .await?;
                    next_row += rows;
                }
                PictureOp::EmitTap { tap, first_row, rows } => {
                    let to = embeddings.id.at(runner.tap_offset(tap, first_row, all_tokens));
                    let copy = Command::Copy { from: self.tower.taps[tap].at(0), to, bytes: runner.bytes(rows) };
                    runner.queue(&[copy], self.cancel).await?;
                }
                PictureOp::Reserve(tile_shape) => {
                    if self.tile_shape != Some(tile_shape) {
                        self.run_batch().await?;
                        self.tile_shape = Some(tile_shape);
                    }
                }
                PictureOp::Join(tile_shape) => {
                    self.waiting.push(WaitingTile { embeddings: embeddings.clone(), first_row: next_row, all_tokens });
                    next_row += tile_shape.tokens;
                    if self.waiting.len() as u32 >= self.tower.room(tile_shape) {
                        self.run_batch().await?;
                    }
                }
            }
        }
        Ok(embeddings)
    }

    async fn run_batch(&mut self) -> Result<()> {
        let runner = self.runner;
        let tiles = std::mem::take(&mut self.waiting);
        let Some(tile_shape) = self.tile_shape.filter(|_| !tiles.is_empty()) else { return Ok(()) };
        let mut commands = vec![Command::Run(self.tower.program, tile_shape.lists(tiles.len() as u32))];
        for (index, WaitingTile { embeddings, first_row, all_tokens }) in (0..).zip(&tiles) {
            let mut copy = |output: BufferId, offset| {
                let from = output.at(runner.bytes(index * tile_shape.token_stride));
                commands.push(Command::Copy {
                    from,
                    to: embeddings.id.at(offset),
                    bytes: runner.bytes(tile_shape.tokens),
                });
            };
            copy(tile_shape.output, runner.bytes(*first_row));
            for (tap, &output) in self.tower.taps.iter().enumerate() {
                copy(output, runner.tap_offset(tap, *first_row, *all_tokens));
            }
        }
        runner.queue(&commands, self.cancel).await
    }
}
