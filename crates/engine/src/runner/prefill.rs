//! Reading a prompt into the caches.

use std::ops::Range;

use ocellus_gpu::{Commands, Span};

use super::{Embeddings, Pacer, Runner};
use crate::prompt::PromptPicture;
use crate::{Cancel, ErrorCode, Result};

/// For each picture, the first cross-attention slot that it takes. A token sees the latest picture at or
/// before it, and adjacent pictures add up, so the caches hold one run of adjacent pictures at a time.
fn first_keys(pictures: impl Iterator<Item = (u32, u32)>) -> impl Iterator<Item = u32> {
    pictures.scan((0, 0), |(next_slot, keys), (slot, rows)| {
        let first = if slot == *next_slot { *keys } else { 0 };
        (*next_slot, *keys) = (slot + 1, first + rows);
        Some(first)
    })
}

impl Runner {
    /// Refuses pictures that the cross-attention caches cannot hold, before any is encoded.
    pub fn check_room(&self, pictures: &[PromptPicture<'_>]) -> Result<()> {
        let Some(cross) = &self.plan.cross else { return Ok(()) };
        let places = || pictures.iter().map(|picture| (picture.slots[0], picture.layout.rows()));
        let needed = first_keys(places()).zip(places()).map(|(first, (_, rows))| first + rows).max().unwrap_or(0);
        if needed > cross.capacity {
            let sizes = format!(
                "adjacent pictures need {needed} slots, and the context of {} gives {}",
                self.plan.context, cross.capacity
            );
            return Err(ErrorCode::ContextLengthExceeded
                .with(format!("{sizes}; send fewer, give them detail \"low\", or raise the context")));
        }
        Ok(())
    }

    /// Reads a prompt of at least one token, to be followed by up to `more`, and returns its last span.
    pub async fn prefill(&self, ids: &[u32], pictures: &[Embeddings<'_>], more: u32, cancel: &Cancel) -> Result<Span> {
        let (gpu, memory, plan, length) = (&self.gpu, &self.memory, &self.plan, ids.len() as u32);
        if self.model.decoder.rope.varies() {
            let table = self
                .model
                .decoder
                .rope
                .table(&positions(length, pictures), length.saturating_add(more).min(plan.context));
            gpu.write(&memory[plan.rotations], 0, &table);
        }
        let mut pacer = Pacer { gpu, cancel, last: None };
        let (mut start, mut keys, mut inline) = (0, 0, pictures);
        if let Some((remember, _)) = &self.cross {
            inline = &[];
            for (picture, first) in
                pictures.iter().zip(first_keys(pictures.iter().map(|picture| (picture.slots[0], picture.count))))
            {
                self.read(&mut pacer, ids, start..picture.slots[0], inline, keys).await?;
                for row in (0..picture.count).step_by(plan.prefill_rows as usize) {
                    let (mut commands, rows) = (Commands::new(gpu), plan.prefill_rows.min(picture.count - row));
                    commands.copy(&picture.rows, self.bytes(row), &memory[plan.stream], 0, self.bytes(rows));
                    commands.send();
                    pacer.run(remember, &memory[plan.span], Span::new(rows, first + row)).await?;
                }
                (start, keys) = (picture.slots[0], first + picture.count);
            }
        }
        let last = self.read(&mut pacer, ids, start..length, inline, keys).await?;
        let mut commands = Commands::new(gpu);
        commands.copy(&memory[plan.stream], self.bytes(last.rows - 1), &memory[plan.last_row], 0, self.bytes(1));
        commands.send();
        Ok(last)
    }

    /// Reads a part of the prompt whose tokens all see `keys` cross-attention slots, and returns its last span.
    async fn read(
        &self,
        pacer: &mut Pacer<'_>,
        ids: &[u32],
        part: Range<u32>,
        inline: &[Embeddings<'_>],
        keys: u32,
    ) -> Result<Span> {
        let (gpu, memory, plan) = (&self.gpu, &self.memory, &self.plan);
        let mut span = Span::new(0, 0);
        for position in part.clone().step_by(plan.prefill_rows as usize) {
            span = Span { rows: plan.prefill_rows.min(part.end - position), position, keys };
            let (mut ids, mut copies) = (ids[position as usize..][..span.rows as usize].to_vec(), Commands::new(gpu));
            for picture in inline {
                let [first, end] =
                    [position, position + span.rows].map(|bound| picture.slots.partition_point(|&slot| slot < bound));
                let mut source = first as u32;
                for run in picture.slots[first..end].chunk_by(|a, b| a + 1 == *b) {
                    let (row, rows) = (run[0] - position, run.len() as u32);
                    copies.copy(
                        &picture.rows,
                        self.bytes(source),
                        &memory[plan.stream],
                        self.bytes(row),
                        self.bytes(rows),
                    );
                    // The embedding kernel leaves the rows of such an id alone.
                    ids[row as usize..][..run.len()].fill(u32::MAX);
                    source += rows;
                }
            }
            gpu.write(&memory[plan.ids], 0, &ids);
            copies.send();
            pacer.run(&self.text(span)[0], &memory[plan.span], span).await?;
        }
        Ok(span)
    }
}

/// The time, row and column of each token. A picture with a grid takes one moment, and text resumes after its longer side.
fn positions(length: u32, pictures: &[Embeddings<'_>]) -> Vec<[u32; 3]> {
    let (mut positions, mut next) = (Vec::new(), 0);
    let grids = pictures.iter().filter_map(|picture| Some((picture.slots[0], picture.grid?)));
    for (slot, grid) in grids.chain([(length, ocellus_gpu::Size::square(0))]) {
        let text = slot - positions.len() as u32;
        positions.extend((next..next + text).map(|position| [position; 3]));
        next += text;
        positions.extend(
            (0..grid.height).flat_map(|row| (0..grid.width).map(move |column| [next, next + row, next + column])),
        );
        next += grid.width.max(grid.height);
    }
    positions
}
