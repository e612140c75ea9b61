//! Reading a prompt into the caches.

use std::ops::Range;
use std::rc::Rc;

use ocellus_gpu::{Buffer, Commands, Span};

use super::{Pacer, Runner};
use crate::prompt::PromptPicture;
use crate::{Cancel, ErrorCode, Result};

/// The places in the prompt that stand for a picture, and its embeddings.
type Inline<'a> = (&'a [u32], &'a Buffer);

/// For each picture, the first cross-attention slot that it takes. A token sees the latest picture at or
/// before it, and adjacent pictures add up, so the caches hold one run of adjacent pictures at a time.
pub(super) fn first_keys(pictures: &[PromptPicture<'_>]) -> impl Iterator<Item = u32> {
    pictures.iter().scan((0, 0), |(next_index, keys), picture| {
        let first = if picture.token_indices[0] == *next_index { *keys } else { 0 };
        (*next_index, *keys) = (picture.token_indices[0] + 1, first + picture.plan.rows());
        Some(first)
    })
}

impl Runner {
    /// Refuses pictures that the cross-attention caches cannot hold, before any is encoded.
    pub fn check_room(&self, pictures: &[PromptPicture<'_>]) -> Result<()> {
        let Some(cross) = &self.plan.cross else { return Ok(()) };
        let needed = first_keys(pictures).zip(pictures).map(|(first, picture)| first + picture.plan.rows()).max();
        if let Some(needed) = needed.filter(|&needed| needed > cross.capacity) {
            let sizes = format!(
                "adjacent pictures need {needed} slots, and the context of {} gives {}",
                self.plan.context, cross.capacity
            );
            return Err(ErrorCode::ContextLengthExceeded
                .with(format!("{sizes}; send fewer, give them detail \"low\", or raise the context")));
        }
        Ok(())
    }

    /// Prefills the tokens that are not cached, and returns the last span. A picture's embeddings are `None` if it is
    /// cached. Up to `more` tokens will follow.
    pub async fn prefill(
        &self,
        ids: &[u32],
        pictures: &[PromptPicture<'_>],
        embeddings: &[Option<Rc<Buffer>>],
        more: u32,
        cancel: &Cancel,
    ) -> Result<Span> {
        let (gpu, memory, plan, length) = (&self.gpu, &self.memory, &self.plan, ids.len() as u32);
        let rope = &self.model.decoder.rope;
        if rope.varies() {
            let table = rope.table(&positions(length, pictures), length.saturating_add(more).min(plan.context));
            gpu.write(&memory[plan.rotations], 0, &table);
        }
        let mut pacer = Pacer::new(gpu, cancel);
        let mut keys = 0;
        let mut inline = Vec::new();
        let up_to = |end: u32| self.held.borrow().ids.len() as u32..end;
        for ((picture, rows), first) in pictures.iter().zip(embeddings).zip(first_keys(pictures)) {
            let Some((remember, _)) = &self.cross else {
                inline.extend(rows.as_deref().map(|rows| (&*picture.token_indices, rows)));
                continue;
            };
            self.read(&mut pacer, ids, up_to(picture.token_indices[0]), &[], keys).await?;
            keys = first + picture.plan.rows();
            let Some(rows) = rows else { continue };
            self.held.borrow_mut().remembered.retain(|(other, _)| *other < first);
            for slot in (first..keys).step_by(plan.prefill_rows as usize) {
                let (mut commands, count) = (Commands::new(gpu), plan.prefill_rows.min(keys - slot));
                commands.copy(rows, self.bytes(slot - first), &memory[plan.stream], 0, self.bytes(count));
                commands.send();
                pacer.run(remember, &memory[plan.span], Span::new(count, slot)).await?;
            }
            self.held.borrow_mut().remembered.push((first, picture.key));
        }
        let last = self.read(&mut pacer, ids, up_to(length), &inline, keys).await?;
        self.choose_after(last.rows - 1);
        Ok(last)
    }

    /// Makes a row of the last run the one that a generation starts from.
    pub fn choose_after(&self, row: u32) {
        let (mut commands, memory) = (Commands::new(&self.gpu), &self.memory);
        commands.copy(&memory[self.plan.stream], self.bytes(row), &memory[self.plan.last_row], 0, self.bytes(1));
        commands.send();
    }

    /// Reads a part of the prompt whose tokens all see `keys` cross-attention slots, and returns its last span.
    async fn read(
        &self,
        pacer: &mut Pacer<'_>,
        ids: &[u32],
        part: Range<u32>,
        inline: &[Inline<'_>],
        keys: u32,
    ) -> Result<Span> {
        let (gpu, memory, plan) = (&self.gpu, &self.memory, &self.plan);
        let mut span = Span::new(0, 0);
        for position in part.clone().step_by(plan.prefill_rows as usize) {
            span = Span { rows: plan.prefill_rows.min(part.end - position), position, keys };
            let tokens = &ids[position as usize..][..span.rows as usize];
            let (mut ids, mut copies) = (tokens.to_vec(), Commands::new(gpu));
            for (token_indices, embeddings) in inline {
                let [first, end] =
                    [position, position + span.rows].map(|bound| token_indices.partition_point(|&index| index < bound));
                let mut source = first as u32;
                for run in token_indices[first..end].chunk_by(|a, b| a + 1 == *b) {
                    let (row, rows) = (run[0] - position, run.len() as u32);
                    copies.copy(
                        embeddings,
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
            self.held.borrow_mut().ids.extend(tokens);
        }
        Ok(span)
    }
}

/// The time, row and column of each token. A picture with a grid takes one moment, and text resumes after its longer side.
fn positions(length: u32, pictures: &[PromptPicture<'_>]) -> Vec<[u32; 3]> {
    let (mut positions, mut next) = (Vec::new(), 0);
    let grids = pictures.iter().filter_map(|picture| Some((picture.token_indices[0], picture.plan.grid?)));
    for (index, grid) in grids.chain([(length, ocellus_gpu::Size::square(0))]) {
        let text = index - positions.len() as u32;
        positions.extend((next..next + text).map(|position| [position; 3]));
        next += text;
        positions.extend(
            (0..grid.height).flat_map(|row| (0..grid.width).map(move |column| [next, next + row, next + column])),
        );
        next += grid.width.max(grid.height);
    }
    positions
}
