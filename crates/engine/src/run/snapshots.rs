//! Which lengths of its sequence a decoder's [carried state](crate::model::CarriedPlan) can go back to.

use crate::model::SNAPSHOTS;

#[derive(Clone)]
pub(super) struct Snapshots {
    /// The length at which each was taken.
    lengths: [Option<u32>; SNAPSHOTS],
    /// The state has been through so many tokens, or through parts of them. Steps in flight count, and a cancelled run.
    written: u32,
    /// It knows nothing of shorter lengths, since it comes from a snapshot at this one.
    restored: u32,
}

impl Default for Snapshots {
    /// Nothing is known of the state.
    fn default() -> Self {
        Self { lengths: [None; SNAPSHOTS], written: u32::MAX, restored: 0 }
    }
}

impl Snapshots {
    /// Whether the state serves as it is for the sequence's first `length` tokens.
    pub fn is_at(&self, length: u32, slack: u32) -> bool {
        length >= self.restored && self.written.saturating_sub(length) <= slack
    }

    /// Goes back to the greatest length up to `wanted` that it can, and gives that.
    pub fn rewind(&mut self, wanted: u32, slack: u32) -> u32 {
        self.lengths = self.lengths.map(|length| length.filter(|&length| length <= wanted));
        if self.is_at(wanted, slack) { wanted } else { self.lengths.into_iter().flatten().max().unwrap_or(0) }
    }

    /// The snapshot at this length, if there is one.
    pub fn find(&self, length: u32) -> Option<usize> {
        self.lengths.iter().position(|&own| own == Some(length))
    }

    /// Notes that tokens up to this length are about to be run.
    pub fn note_run(&mut self, length: u32) {
        self.written = self.written.max(length);
    }

    /// Notes that the state has been set to that after so many tokens.
    pub fn note_restored(&mut self, length: u32) {
        (self.written, self.restored) = (length, length);
    }

    /// Frees a snapshot that is at none of the `marks`, and gives it. Of two, the earlier serves more prompts and stays.
    pub fn make_room(&mut self, marks: &[u32]) -> Option<usize> {
        let is_free = |index: &usize| self.lengths[*index].is_none_or(|length| !marks.contains(&length));
        let index = (0..SNAPSHOTS).filter(is_free).max_by_key(|&index| self.lengths[index].unwrap_or(u32::MAX))?;
        self.lengths[index] = None;
        Some(index)
    }

    pub fn note_saved(&mut self, snapshot: usize, length: u32) {
        self.lengths[snapshot] = Some(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_100_tokens() -> Snapshots {
        let mut snapshots = Snapshots::default();
        snapshots.note_restored(0);
        for length in [20, 60] {
            let snapshot = snapshots.make_room(&[20, 60]).unwrap();
            snapshots.note_saved(snapshot, length);
        }
        snapshots.note_run(100);
        snapshots
    }

    #[test]
    fn a_state_goes_back_as_far_as_its_slack_and_else_to_a_snapshot() {
        let rewind = |wanted, slack| after_100_tokens().rewind(wanted, slack);
        assert_eq!([100, 99, 59, 19].map(|wanted| rewind(wanted, 0)), [100, 60, 20, 0]);
        assert_eq!([90, 89].map(|wanted| rewind(wanted, 10)), [90, 60]);
    }

    #[test]
    fn a_restored_ring_lacks_what_came_before_its_snapshot() {
        let mut snapshots = after_100_tokens();
        snapshots.note_restored(60);
        assert_eq!(snapshots.rewind(59, 10), 20);
        assert_eq!(snapshots.find(60), None);
    }

    #[test]
    fn a_new_snapshot_takes_the_place_of_the_latest_that_is_not_wanted() {
        for (marks, kept) in [([100, 20], 20), ([100, 60], 60), ([100, 100], 20)] {
            let mut snapshots = after_100_tokens();
            snapshots.make_room(&marks).unwrap();
            assert_eq!(snapshots.rewind(99, 0), kept);
        }
    }
}
