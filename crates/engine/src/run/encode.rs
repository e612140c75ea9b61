//! From pictures to their embeddings.

use std::rc::Rc;

use ocellus_plan::{BufferId, Command, Lease, Patches};

use super::{Runner, SharedBackend};
use crate::model::{PictureOp, PicturePlan, TileShape, Tower};
use crate::picture::PictureFile;
use crate::prompt::{PictureKey, PromptPicture};
use crate::{Cancel, Result};

/// Takes pictures through a tower that it has to itself.
pub(super) struct Encoder<'a> {
    backend: &'a SharedBackend,
    tower: &'a Tower,
    /// The values in a row of embeddings.
    width: u32,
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

/// Where a row of a tap lies among the rows of embeddings of a picture with so many tokens.
pub(super) fn tap_row(tap: usize, row: u32, tokens: u32) -> u32 {
    (1 + tap as u32) * tokens + row
}

impl Runner {
    /// The embeddings of each picture that is `wanted`, from the cache where it has them.
    pub async fn encode(
        &self,
        pictures: &[PromptPicture<'_>],
        wanted: &[bool],
        cancel: &Cancel,
    ) -> Result<Vec<Option<Lease>>> {
        let cached = |picture: &PromptPicture<'_>| self.pictures.borrow_mut().get(&picture.key);
        let mut all: Vec<Option<Lease>> =
            pictures.iter().zip(wanted).map(|(picture, &wanted)| cached(picture).filter(|_| wanted)).collect();
        let missing: Vec<usize> = (0..all.len()).filter(|&index| wanted[index] && all[index].is_none()).collect();
        let Some(vision) = self.model.vision.as_ref().filter(|_| !missing.is_empty()) else { return Ok(all) };

        let _turn = cancel.wait_for(self.tower_turn.lock()).await?;
        let era = self.backend.era();
        let mut encoder = Encoder::new(&self.backend, vision.tower(), self.model.decoder.spec.width, cancel);
        let mut fresh: Vec<(PictureKey, Lease)> = Vec::new();
        for index in missing {
            let picture = &pictures[index];
            let twin = fresh.iter().find(|(key, _)| *key == picture.key).map(|(_, embeddings)| embeddings.clone());
            // The request that had the tower before may have had the same picture.
            all[index] = twin.or_else(|| cached(picture));
            if all[index].is_none() {
                let embeddings = encoder.add(&picture.files, &picture.plan).await?;
                fresh.push((picture.key, embeddings.clone()));
                all[index] = Some(embeddings);
            }
        }
        encoder.run_batch().await?;
        self.backend.finish().await?;
        self.backend.check_since(era)?;
        fresh.iter().for_each(|(key, embeddings)| self.pictures.borrow_mut().put(*key, embeddings));
        Ok(all)
    }
}

impl<'a> Encoder<'a> {
    pub fn new(backend: &'a SharedBackend, tower: &'a Tower, width: u32, cancel: &'a Cancel) -> Self {
        Self { backend, tower, width, cancel, tile_shape: None, waiting: Vec::new() }
    }

    fn bytes(&self, rows: u32) -> u64 {
        4 * u64::from(rows) * u64::from(self.width)
    }

    /// Follows a picture's plan. Its last tiles may be left waiting for those of the next picture.
    pub async fn add(&mut self, files: &[Rc<PictureFile<'_>>], plan: &PicturePlan) -> Result<Lease> {
        let backend = self.backend;
        self.cancel.check()?;
        let frames = files.iter().map(|file| Ok(backend.pictures(file.decode()?)?));
        let mut frames = frames.collect::<Result<Vec<_>>>()?;
        let all_tokens = plan.rows();
        let embeddings =
            backend.lease("a picture's embeddings", self.bytes(all_tokens) * (1 + self.tower.taps.len() as u64))?;
        let mut next_row = 0;
        for op in &plan.ops {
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
                    backend.write(buffer.at(4 * (words.len() * self.waiting.len()) as u64), &words);
                }
                PictureOp::Submit(ref commands) => backend.queue_rows(commands, self.cancel).await?,
                PictureOp::FinishBatch => self.run_batch().await?,
                PictureOp::Emit { buffer, rows } => {
                    let to = embeddings.id.at(self.bytes(next_row));
                    backend
                        .queue(&[Command::Copy { from: buffer.at(0), to, bytes: self.bytes(rows) }], self.cancel)
                        .await?;
                    next_row += rows;
                }
                PictureOp::EmitTap { tap, first_row, rows } => {
                    let to = embeddings.id.at(self.bytes(tap_row(tap, first_row, all_tokens)));
                    let copy = Command::Copy { from: self.tower.taps[tap].at(0), to, bytes: self.bytes(rows) };
                    backend.queue(&[copy], self.cancel).await?;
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

    pub async fn run_batch(&mut self) -> Result<()> {
        let tiles = std::mem::take(&mut self.waiting);
        let Some(tile_shape) = self.tile_shape.filter(|_| !tiles.is_empty()) else { return Ok(()) };
        let mut commands = vec![Command::Run(self.tower.program, tile_shape.lists(tiles.len() as u32))];
        for (index, WaitingTile { embeddings, first_row, all_tokens }) in (0..).zip(&tiles) {
            let mut copy = |output: BufferId, offset| {
                let from = output.at(self.bytes(index * tile_shape.token_stride));
                commands.push(Command::Copy {
                    from,
                    to: embeddings.id.at(offset),
                    bytes: self.bytes(tile_shape.tokens),
                });
            };
            copy(tile_shape.output, self.bytes(*first_row));
            for (tap, &output) in self.tower.taps.iter().enumerate() {
                copy(output, self.bytes(tap_row(tap, *first_row, *all_tokens)));
            }
        }
        self.backend.queue_rows(&commands, self.cancel).await
    }
}
