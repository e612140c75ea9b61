//! Reading a prompt into the caches.

use std::ops::Range;

use ocellus_plan::{BufferId, Command, Lease, Spans};

use super::encode::tap_row;
use super::sequence::Bookmark;
use super::{Runner, Seat};
use crate::model::{Item, PictureRow};
use crate::prompt::PromptPicture;
use crate::{Cancel, ErrorCode, Result};

/// The end of a prompt that is in the caches.
#[derive(Clone)]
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
}

impl Seat<'_> {
    /// Prefills the items that are not cached, of which there is at least one. There are embeddings for the pictures
    /// that [`Seat::resume`] wanted. Each run takes a turn of its own, so a long prompt holds up no short one.
    pub async fn prefill(
        &self,
        items: &[Item],
        pictures: &[PromptPicture<'_>],
        embeddings: &[Option<Lease>],
        cancel: &Cancel,
    ) -> Result<Prefilled> {
        let runner = self.runner;
        let lane = &runner.plan.prefill;
        self.restore().await?;
        let start = self.sequence().len() as usize;
        let mut picture_rows = 0;
        for part in Item::parts(&items[start..]) {
            self.show(part[0].sees.clone(), pictures, embeddings, cancel).await?;
            picture_rows = rows_of(&pictures[part[0].sees.clone()]);
            let mut rest = part;
            while !rest.is_empty() {
                let room = self.save_if_marked().await?.min(lane.rows);
                let run = rest.split_off(..run_length(rest, room as usize)).filter(|run| !run.is_empty());
                let run = run.ok_or_else(|| {
                    ErrorCode::OutOfMemory.with("a picture's tokens do not fit this device's buffers")
                })?;
                let _turn = cancel.wait_for(runner.backend.rows_turn.lock()).await?;
                runner.write_token_inputs(lane, run).await?;
                runner.write_rotations(lane, &[(run, items.len() as u32)]);
                self.read(run, pictures, embeddings, picture_rows, cancel).await?;
                if self.sequence().len() as usize == items.len() {
                    self.choose_after(run.len() as u32 - 1, items.len() as u32 - 1, cancel).await?;
                }
            }
        }
        Ok(Prefilled { end: self.sequence().bookmark(), picture_rows })
    }

    /// [`DecoderPlan::TEXT_KEYS`](crate::model::DecoderPlan::TEXT_KEYS) and the list after it, for items from `slot` on.
    fn lists(&self, slot: u32, items: &[Item], picture_rows: u32) -> Vec<Spans> {
        let lists =
            [Spans::of_parts(slot, Item::by_sight(items)), Spans::seeing(0, items.len() as u32, 0..picture_rows)];
        lists.map(|list| list.in_state(self.state)).into()
    }

    /// Brings the carried state back to the sequence's end, if it has gone past that.
    async fn restore(&self) -> Result<()> {
        let (carried, length) = (&self.runner.plan.carried, self.sequence().len());
        if self.sequence().snapshots.is_at(length, carried.slack) {
            return Ok(());
        }
        let commands = match self.sequence().snapshots.find(length) {
            Some(snapshot) => carried.restore(self.state, snapshot, length),
            None => carried.clear(self.state),
        };
        // The state is no length's until this is done.
        self.sequence().snapshots.note_run(u32::MAX);
        self.runner.backend.queue(&commands, &Cancel::default()).await?;
        self.sequence().snapshots.note_restored(length);
        Ok(())
    }

    /// Takes a snapshot if the sequence ends at a mark, and gives the number of items up to the next mark.
    async fn save_if_marked(&self) -> Result<u32> {
        let length = self.sequence().len();
        let marks = self.sequence().marks.clone();
        let is_wanted = marks.contains(&length) && self.sequence().snapshots.find(length).is_none();
        if let Some(snapshot) = is_wanted.then(|| self.sequence().snapshots.make_room(&marks)).flatten() {
            let commands = self.runner.plan.carried.save(self.state, snapshot, length);
            self.runner.backend.queue(&commands, &Cancel::default()).await?;
            self.sequence().snapshots.note_saved(snapshot, length);
        }
        Ok(marks.into_iter().filter(|&mark| mark > length).min().map_or(u32::MAX, |mark| mark - length))
    }

    /// Makes a row of the last run, whose item is in `slot`, the one that a generation starts from. No other prefill
    /// has had a turn since that run.
    pub async fn choose_after(&self, row: u32, slot: u32, cancel: &Cancel) -> Result<()> {
        let runner = self.runner;
        let (lane, last_row, row_bytes) = (&runner.plan.prefill, self.own().last_row, runner.bytes(1));
        let stream = lane.scratch.stream;
        let copy = |from, to: BufferId, bytes| Command::Copy { from, to: to.at(0), bytes };
        let mut commands = vec![copy(stream.at(runner.bytes(row)), last_row, row_bytes)];
        let Some(tail) = &runner.plan.tail else { return runner.backend.queue(&commands, cancel).await };

        let _turn = runner.backend.step_turn.lock().await;
        let items = [self.sequence().item(slot).clone()];
        runner.write_rotations(lane, &[(&items, self.sequence().len())]);
        if let Some(inputs) = &runner.model.decoder.token_inputs {
            let bytes = 4 * u64::from(inputs.width);
            commands.push(copy(lane.scratch.inputs.at(u64::from(row) * bytes), tail.inputs, bytes));
            commands.push(copy(tail.inputs.at(0), lane.scratch.inputs, bytes));
        }
        commands.extend([
            copy(last_row.at(0), stream, row_bytes),
            Command::Run(tail.program, self.lists(slot, &items, 0)),
            copy(stream.at(0), last_row, row_bytes),
        ]);
        runner.backend.queue(&commands, cancel).await
    }

    /// Has the layers that attend to pictures hold those that are `seen`, from their first slot on.
    async fn show(
        &self,
        seen: Range<usize>,
        pictures: &[PromptPicture<'_>],
        embeddings: &[Option<Lease>],
        cancel: &Cancel,
    ) -> Result<()> {
        let runner = self.runner;
        let Some(seeing) = &runner.plan.seeing else { return Ok(()) };
        let lane = &runner.plan.prefill;
        let missing = self.sequence().make_way_for(seen.clone());
        for picture in missing {
            let first_slot = rows_of(&pictures[seen.start..picture]);
            let all_rows = pictures[picture].plan.rows();
            for first_row in (0..all_rows).step_by(lane.rows as usize) {
                let rows = lane.rows.min(all_rows - first_row);
                let from = embeddings_of(embeddings, picture).id.at(runner.bytes(first_row));
                let spans = Spans::seeing(first_slot + first_row, rows, 0..0).in_state(self.state);
                let commands = [
                    Command::Copy { from, to: lane.scratch.stream.at(0), bytes: runner.bytes(rows) },
                    Command::Run(seeing.store_pictures, vec![spans]),
                ];
                runner.backend.queue_rows(&commands, cancel).await?;
            }
            self.sequence().note_shown(picture);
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
        let runner = self.runner;
        let (lane, taps) = (&runner.plan.prefill, &runner.plan.taps);
        // Looking up an id outside the vocabulary leaves its row as it is.
        let id_of = |item: &Item| if item.picture_row.is_some() { u32::MAX } else { item.token };
        runner.backend.write(lane.ids.at(0), &items.iter().map(id_of).collect::<Vec<u32>>());

        let follows =
            |a: &Item, b: &Item| a.picture_row.map(|at| PictureRow { row: at.row + 1, ..at }) == b.picture_row;
        let mut commands: Vec<Command> =
            taps.iter().map(|tap| Command::Clear(tap.at(0), runner.bytes(items.len() as u32))).collect();
        let mut first_row = 0;
        for adjacent in items.chunk_by(follows) {
            if let Some(PictureRow { picture, row }) = adjacent[0].picture_row {
                let mut copy = |row, to: BufferId| {
                    let from = embeddings_of(embeddings, picture).id.at(runner.bytes(row));
                    let bytes = runner.bytes(adjacent.len() as u32);
                    commands.push(Command::Copy { from, to: to.at(runner.bytes(first_row)), bytes });
                };
                copy(row, lane.scratch.stream);
                for (tap, &to) in taps.iter().enumerate() {
                    copy(tap_row(tap, row, pictures[picture].plan.rows()), to);
                }
            }
            first_row += adjacent.len() as u32;
        }

        let slot = self.sequence().len();
        self.sequence().snapshots.note_run(slot + items.len() as u32);
        commands.push(Command::Run(lane.program(picture_rows), self.lists(slot, items, picture_rows)));
        runner.backend.queue(&commands, cancel).await?;
        self.sequence().extend(items);
        Ok(())
    }
}
