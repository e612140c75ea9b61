//! How threads share a list of tasks.
//!
//! The tiles of all tasks are numbered through. A thread claims the next ones as soon as every earlier task is done, so
//! threads wait for tiles, and never for each other. One that is asleep or has lost its core holds up nobody.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::{InstructionSet, Region, Task};

/// A claim has at most about so many multiply-adds, and the leader asks for the time after each so many.
const CLAIM_WORK: usize = 8 << 20;

/// How a platform's threads wait.
pub trait Parking {
    /// How often a thread looks before it sleeps. It should take about 0.2 ms, the gap between two decode steps.
    const SPINS: u32;

    /// Sleeps until `word` is woken, unless it is no longer `seen`.
    fn wait(word: &AtomicU32, seen: u32);

    /// Wakes every thread that waits for `word`.
    fn wake(word: &AtomicU32);
}

/// Tasks, and what they run with.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    /// The tasks, in order.
    pub tasks: Region<Task>,
    /// So many of their tiles are done already.
    pub first_tile: usize,
    /// The instructions to use.
    pub set: InstructionSet,
    /// The number of threads, with the leader.
    pub threads: usize,
    /// An equal share for each thread, of at least each task's [`Task::scratch_words`].
    pub scratch: Region<u32>,
}

/// It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// What a leader and its helpers share.
#[derive(Default)]
pub struct Board {
    /// The first tile that nobody has claimed, and how many are done. They change together, so they share a line.
    tiles: Apart<[AtomicUsize; 2]>,
    /// It counts up when a job opens and when it closes, so it is odd while one is open.
    round: AtomicU32,
    /// The helpers that may be reading the job.
    inside: AtomicU32,
    sleepers: AtomicU32,
    /// Sleepers wait for it to change.
    signal: AtomicU32,
    is_over: AtomicBool,
    job: UnsafeCell<Option<Job>>,
}

// SAFETY: The job is written only while none is open and no helper is inside, and is read only by those inside.
unsafe impl Sync for Board {}

/// Closes the open job when it is dropped, even by a panic, and waits until no helper works on it.
struct Opened<'a, P: Parking>(&'a Board, core::marker::PhantomData<P>);

impl<P: Parking> Drop for Opened<'_, P> {
    fn drop(&mut self) {
        let board = self.0;
        board.round.fetch_add(1, SeqCst);
        board.wait_for_helpers::<P>();
    }
}

impl Board {
    /// A board with no job.
    pub const fn new() -> Self {
        Self {
            tiles: Apart([AtomicUsize::new(0), AtomicUsize::new(0)]),
            round: AtomicU32::new(0),
            inside: AtomicU32::new(0),
            sleepers: AtomicU32::new(0),
            signal: AtomicU32::new(0),
            is_over: AtomicBool::new(false),
            job: UnsafeCell::new(None),
        }
    }

    /// Works on a job with the helpers, until it is done or `has_time` says no. It returns how many of the tiles are
    /// done by then, or `None` if a helper has failed.
    ///
    /// # Safety
    /// One thread leads at a time. The processor has the job's instructions. Every region of the job and of its tasks
    /// is valid, and nothing else uses it meanwhile. What a task writes overlaps none of its other regions.
    pub unsafe fn lead<P: Parking>(&self, job: Job, has_time: &mut dyn FnMut() -> bool) -> Option<usize> {
        // SAFETY: No job is open, and the helpers have left the last.
        unsafe { *self.job.get() = Some(job) };
        self.tiles.0.iter().for_each(|count| count.store(job.first_tile, SeqCst));
        let round = self.round.fetch_add(1, SeqCst).wrapping_add(1);
        let opened = Opened::<P>(self, core::marker::PhantomData);
        self.notify::<P>();
        self.work::<P>(&job, round, 0, has_time);
        drop(opened);
        (!self.is_over.load(SeqCst)).then(|| self.tiles.0[1].load(SeqCst))
    }

    /// Helps with every job until [`Board::dismiss`]. If this panics or traps, [`Board::give_up`] must follow.
    ///
    /// # Safety
    /// Each helper has a number of its own, from 1 up to the jobs' number of threads.
    pub unsafe fn help<P: Parking>(&self, number: usize) {
        let mut last = 0;
        loop {
            let is_news = |round: u32| round % 2 == 1 && round != last;
            self.wait_until::<P>(|| is_news(self.round.load(SeqCst)) || self.is_over.load(SeqCst));
            if self.is_over.load(SeqCst) {
                return;
            }
            self.inside.fetch_add(1, SeqCst);
            let round = self.round.load(SeqCst);
            // SAFETY: A job is open, and the leader changes nothing while this thread is inside.
            if let Some(job) = is_news(round).then(|| unsafe { *self.job.get() }).flatten() {
                self.work::<P>(&job, round, number, &mut || true);
                last = round;
            }
            self.leave::<P>();
        }
    }

    /// Ends the helpers. No job can run afterwards.
    pub fn dismiss<P: Parking>(&self) {
        self.is_over.store(true, SeqCst);
        self.notify::<P>();
    }

    /// Says that a helper has failed in a tile, so that nobody waits for that.
    pub fn give_up<P: Parking>(&self) {
        self.dismiss::<P>();
        self.leave::<P>();
    }

    fn leave<P: Parking>(&self) {
        // The leader waits for this only once it has closed the job.
        if self.inside.fetch_sub(1, SeqCst) == 1 && self.round.load(SeqCst).is_multiple_of(2) {
            self.notify::<P>();
        }
    }

    fn wait_for_helpers<P: Parking>(&self) {
        if self.inside.load(SeqCst) > 0 {
            self.notify::<P>();
            self.wait_until::<P>(|| self.inside.load(SeqCst) == 0);
        }
    }

    fn work<P: Parking>(&self, job: &Job, round: u32, number: usize, has_time: &mut dyn FnMut() -> bool) {
        let [next, done] = &self.tiles.0;
        let is_closed = || self.round.load(SeqCst) != round || self.is_over.load(SeqCst);
        let share = job.scratch.len() / job.threads;
        // SAFETY: Each thread has a number of its own.
        let scratch = unsafe { job.scratch.write(number * share, share) };
        let mut unclocked_work = 0_usize;
        let mut end = 0;
        for task in job.tasks.all() {
            let start = end;
            end += task.tiles();
            if next.load(SeqCst) >= end {
                continue;
            }
            self.wait_until::<P>(|| done.load(SeqCst) >= start || is_closed());
            let tile_work = task.tile_work().max(1);
            let mut is_first = true;
            loop {
                if is_closed() {
                    return;
                }
                // Claims shrink towards the end, so that the threads end together.
                let size =
                    |first: usize| (end - first).div_ceil(2 * job.threads - 1).min(CLAIM_WORK / tile_work).max(1);
                let Ok(first) = next.try_update(SeqCst, SeqCst, |first| (first < end).then(|| first + size(first)))
                else {
                    break;
                };
                let count = size(first);
                // SAFETY: The leader has checked the instructions, and the claim is this thread's.
                unsafe { task.run(job.set, first - start..first - start + count, is_first, scratch) };
                is_first = false;
                if done.fetch_add(count, SeqCst) + count == end {
                    self.notify::<P>();
                }
                unclocked_work = unclocked_work.saturating_add(count * tile_work);
                if unclocked_work >= CLAIM_WORK {
                    unclocked_work = 0;
                    if !has_time() {
                        return;
                    }
                }
            }
        }
    }

    fn wait_until<P: Parking>(&self, is_ready: impl Fn() -> bool) {
        for _ in 0..P::SPINS {
            if is_ready() {
                return;
            }
            core::hint::spin_loop();
        }
        self.sleepers.fetch_add(1, SeqCst);
        loop {
            let seen = self.signal.load(SeqCst);
            if is_ready() {
                break;
            }
            P::wait(&self.signal, seen);
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }

    /// Follows each change that a thread may be waiting for.
    fn notify<P: Parking>(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            self.signal.fetch_add(1, SeqCst);
            P::wake(&self.signal);
        }
    }
}
