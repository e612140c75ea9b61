//! Reading a prompt into the caches.

use std::ops::Range;

use ocellus_plan::{BufferId, Command, Lease, Spans};

use super::sequence::Bookmark;
use super::{Runner, text_lists};
use crate::model::{Item, PictureRow, SNAPSHOTS};
use crate::prompt::{PictureKey, PromptPicture};
use crate::{Cancel, ErrorCode, Result};

/// Where two prompts part, a snapshot is worth its cost if it spares so many tokens.
const WORTH_A_SNAPSHOT: u32 = 32;

/// How much of a prompt is left to do.
pub(crate) struct Resume {
    /// The tokens that are cached. It is less than the prompt's length, since the last one gives the logits.
    pub start: u32,
    /// For each picture, whether its embeddings are needed.
    pub wanted: Vec<bool>,
}

/// The end of a prompt that is in the caches.
pub(crate) struct Prefilled {
    pub(super) end: Bookmark,
    /// The picture rows that its answers see through layers of their own.
    pub(super) picture_rows: u32,
}

fn rows_of(pictures: &[PromptPicture<'_>]) -> u32 {
    pictures.iter().map(|picture| picture.plan.rows()).sum()
}

fn embeddings_of(all: &[Option<Lease>], picture: usize) -> &Lease {
    all[picture].as_ref().expect("`Resume::wanted` has every picture that a prefill reads")
}

/// How many of these items the next run takes, if it has room for `most`.
fn run_length(items: &[Item], most: usize) -> usize {
    let room = &items[..most.min(items.len())];
    let listed: u32 = Item::by_sight(room).iter().take(Spans::MOST).map(|(count, _)| count).sum();
    Item::whole_start(items, listed as usize)
}

impl Runner {
    /// Refuses pictures that the layers which attend to them cannot hold, before any is encoded.
    pub fn check_room(&self, items: &[Item], pictures: &[PromptPicture<'_>]) -> Result<()> {
        let slots = self.plan.seeing.as_ref().map_or(0, |seeing| seeing.slots);
        let needed = Item::parts(items).map(|part| rows_of(&pictures[part[0].sees.clone()])).max().unwrap_or(0);
        if needed > slots {
            let context = self.plan.context;
            let sizes = format!("adjacent pictures need {needed} slots, and the context of {context} gives {slots}");
            return Err(ErrorCode::ContextLengthExceeded
                .with(format!("{sizes}; send fewer, give them detail \"low\", or raise the context")));
        }
        Ok(())
    }

    /// Finds the longest start of the prompt that the caches hold, and gives up what they hold after it.
    ///
    /// `partings` are the lengths at which later prompts may part from this one, the likeliest first.
    pub fn resume(&self, items: &[Item], pictures: &[PromptPicture<'_>], partings: &[u32]) -> Resume {
        let mut sequence = self.sequence.borrow_mut();
        let rope = &self.model.decoder.rope;
        let is_stretched = rope.stretches(items.len() as u32);
        let was_stretched = self.is_stretched.replace(is_stretched) || rope.stretches(sequence.len());
        // Stretched angles depend on the sequence's length, so keys that were turned by them serve no other prompt.
        let reusable = if is_stretched || was_stretched { 0 } else { items.len() - 1 };
        let keys: Vec<PictureKey> = pictures.iter().map(|picture| picture.key).collect();
        let shared = sequence.turn_to(&items[..reusable], &keys);
        let start = sequence.snapshots.rewind(shared, self.plan.carried.slack);
        sequence.rewind(start);

        // Another question may be asked about the same pictures, or after the same instructions.
        let after_pictures = items.iter().rposition(|item| item.picture_row.is_some()).map(|last| last as u32 + 1);
        let after_shared = (shared >= start + WORTH_A_SNAPSHOT).then_some(shared);
        sequence.marks.clear();
        for mark in partings.iter().copied().chain(after_pictures).chain(after_shared) {
            let mark = Item::whole_start(items, (mark as usize).min(items.len() - 1)) as u32;
            let is_new = mark > 0 && !sequence.marks.contains(&mark);
            if is_new && sequence.marks.len() < SNAPSHOTS && !self.plan.carried.is_empty() {
                sequence.marks.push(mark);
            }
        }
        Resume { start, wanted: sequence.wanted_pictures(&items[start as usize..]) }
    }

    /// Prefills the items that are not cached, of which there is at least one. There are embeddings for the pictures
    /// that [`Runner::resume`] wanted.
    pub async fn prefill(
        &self,
        items: &[Item],
        pictures: &[PromptPicture<'_>],
        embeddings: &[Option<Lease>],
        cancel: &Cancel,
    ) -> Result<Prefilled> {
        self.restore().await?;
        let start = self.sequence.borrow().len() as usize;
        let mut picture_rows = 0;
        let mut last_row = 0;
        for part in Item::parts(&items[start..]) {
            self.show(part[0].sees.clone(), pictures, embeddings, cancel).await?;
            picture_rows = rows_of(&pictures[part[0].sees.clone()]);
            let mut rest = part;
            while !rest.is_empty() {
                let room = self.save_if_marked().await?.min(self.plan.prefill_rows);
                let run = rest.split_off(..run_length(rest, room as usize)).filter(|run| !run.is_empty());
                let run = run.ok_or_else(|| {
                    ErrorCode::OutOfMemory.with("a picture's tokens do not fit this device's buffers")
                })?;
                self.write_token_inputs(run).await?;
                self.write_rotations(run, items.len() as u32);
                self.read(run, pictures, embeddings, picture_rows, cancel).await?;
                last_row = run.len() as u32 - 1;
            }
        }
        self.choose_after(last_row, items.len() as u32 - 1, cancel).await?;
        Ok(Prefilled { end: self.sequence.borrow().bookmark(), picture_rows })
    }

    /// Brings the carried state back to the sequence's end, if it has gone past that.
    async fn restore(&self) -> Result<()> {
        let (carried, length) = (&self.plan.carried, self.sequence.borrow().len());
        if self.sequence.borrow().snapshots.is_at(length, carried.slack) {
            return Ok(());
        }
        let snapshot = self.sequence.borrow().snapshots.find(length);
        let commands = snapshot.map_or_else(|| carried.clear(), |snapshot| carried.restore(snapshot, length));
        // The state is no length's until this is done.
        self.sequence.borrow_mut().snapshots.note_run(u32::MAX);
        self.queue(&commands, &Cancel::default()).await?;
        self.sequence.borrow_mut().snapshots.note_restored(length);
        Ok(())
    }

    /// Takes a snapshot if the sequence ends at a mark, and gives the number of items up to the next mark.
    async fn save_if_marked(&self) -> Result<u32> {
        let (length, marks) = (self.sequence.borrow().len(), self.sequence.borrow().marks.clone());
        let is_wanted = marks.contains(&length) && self.sequence.borrow().snapshots.find(length).is_none();
        if let Some(snapshot) = is_wanted.then(|| self.sequence.borrow_mut().snapshots.make_room(&marks)).flatten() {
            self.queue(&self.plan.carried.save(snapshot, length), &Cancel::default()).await?;
            self.sequence.borrow_mut().snapshots.note_saved(snapshot, length);
        }
        Ok(marks.into_iter().filter(|&mark| mark > length).min().map_or(u32::MAX, |mark| mark - length))
    }

    /// Makes a row of the last run, whose item is in `slot`, the one that a generation starts from.
    pub async fn choose_after(&self, row: u32, slot: u32, cancel: &Cancel) -> Result<()> {
        let (stream, last_row) = (self.plan.scratch.stream, self.plan.last_row);
        let copy = |from, to: BufferId, bytes| Command::Copy { from, to: to.at(0), bytes };
        let mut commands = vec![copy(stream.at(self.bytes(row)), last_row, self.bytes(1))];
        if let Some(tail) = &self.plan.tail {
            let items = [self.sequence.borrow().item(slot).clone()];
            self.write_rotations(&items, self.sequence.borrow().len());
            if let Some(inputs) = &self.model.decoder.token_inputs {
                let bytes = 4 * u64::from(inputs.width);
                commands.push(copy(inputs.buffer.at(u64::from(row) * bytes), tail.inputs, bytes));
                commands.push(copy(tail.inputs.at(0), inputs.buffer, bytes));
            }
            commands.extend([
                copy(last_row.at(0), stream, self.bytes(1)),
                Command::Run(tail.program, text_lists(slot, &items, 0)),
                copy(stream.at(0), last_row, self.bytes(1)),
            ]);
        }
        self.queue(&commands, cancel).await
    }

    /// Has the layers that attend to pictures hold those that are `seen`, from their first slot on.
    async fn show(
        &self,
        seen: Range<usize>,
        pictures: &[PromptPicture<'_>],
        embeddings: &[Option<Lease>],
        cancel: &Cancel,
    ) -> Result<()> {
        let Some(seeing) = &self.plan.seeing else { return Ok(()) };
        let missing = self.sequence.borrow_mut().make_way_for(seen.clone());
        for picture in missing {
            let first_slot = rows_of(&pictures[seen.start..picture]);
            let all_rows = pictures[picture].plan.rows();
            for first_row in (0..all_rows).step_by(self.plan.prefill_rows as usize) {
                let rows = self.plan.prefill_rows.min(all_rows - first_row);
                let from = embeddings_of(embeddings, picture).id.at(self.bytes(first_row));
                let commands = [
                    Command::Copy { from, to: self.plan.scratch.stream.at(0), bytes: self.bytes(rows) },
                    Command::Run(seeing.store_pictures, vec![Spans::seeing(first_slot + first_row, rows, 0..0)]),
                ];
                self.queue(&commands, cancel).await?;
            }
            self.sequence.borrow_mut().note_shown(picture);
        }
        Ok(())
    }

    /// Runs the layers on the sequence's next items, which all see so many picture rows.
    async fn read(
        &self,
        items: &[Item],
        pictures: &[PromptPicture<'_>],
        embeddings: &[Option<Lease>],
        picture_rows: u32,
        cancel: &Cancel,
    ) -> Result<()> {
        // Looking up an id outside the vocabulary leaves its row as it is.
        let id_of = |item: &Item| if item.picture_row.is_some() { u32::MAX } else { item.token };
        self.backend.write(self.plan.ids.at(0), &items.iter().map(id_of).collect::<Vec<u32>>());

        let follows =
            |a: &Item, b: &Item| a.picture_row.map(|at| PictureRow { row: at.row + 1, ..at }) == b.picture_row;
        let mut commands: Vec<Command> =
            self.plan.taps.iter().map(|tap| Command::Clear(tap.at(0), self.bytes(items.len() as u32))).collect();
        let mut first_row = 0;
        for adjacent in items.chunk_by(follows) {
            if let Some(PictureRow { picture, row }) = adjacent[0].picture_row {
                let mut copy = |offset, to: BufferId| {
                    let from = embeddings_of(embeddings, picture).id.at(offset);
                    let bytes = self.bytes(adjacent.len() as u32);
                    commands.push(Command::Copy { from, to: to.at(self.bytes(first_row)), bytes });
                };
                copy(self.bytes(row), self.plan.scratch.stream);
                for (tap, &to) in self.plan.taps.iter().enumerate() {
                    copy(self.tap_offset(tap, row, pictures[picture].plan.rows()), to);
                }
            }
            first_row += adjacent.len() as u32;
        }

        let slot = self.sequence.borrow().len();
        self.sequence.borrow_mut().snapshots.note_run(slot + items.len() as u32);
        let lists = text_lists(slot, items, picture_rows);
        commands.push(Command::Run(self.text_programs(picture_rows).prefill, lists));
        self.queue(&commands, cancel).await?;
        self.sequence.borrow_mut().extend(items);
        Ok(())
    }
}
