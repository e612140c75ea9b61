//! What layers keep of a sequence that later tokens overwrite, and the snapshots that let a sequence go back all the same.

use ocellus_plan::{BufferId, Command, Heads, KvCache, Plan, Role};

/// A conversation is picked up again at so many places.
pub(crate) const SNAPSHOTS: usize = 2;

#[derive(Clone, Copy)]
pub(crate) enum Carried {
    /// All of a sequence's part of a buffer, which each token changes. It starts as zeros.
    State(BufferId),
    /// A cache that holds little more than its layer's window.
    Ring { cache: KvCache, heads: Heads, window: u32 },
}

/// A buffer that is carried, and its copy in each snapshot.
struct Part {
    live: BufferId,
    copies: [BufferId; SNAPSHOTS],
    /// What one sequence has of each copy.
    bytes: u64,
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Shape {
    Whole,
    /// A copy has the last `kept` slots of each head.
    Ring {
        heads: Heads,
        capacity: u32,
        kept: u32,
    },
}

/// All that a decoder carries.
pub(crate) struct CarriedPlan {
    parts: Vec<Part>,
    /// How many tokens a sequence can go back without a snapshot.
    pub slack: u32,
}

impl CarriedPlan {
    pub fn new(plan: &mut Plan, carried: impl Iterator<Item = Carried>, context: u32) -> Self {
        let (mut parts, mut slack) = (Vec::new(), u32::MAX);
        let mut add = |plan: &mut Plan, live, shape, bytes| {
            let copies = [(); SNAPSHOTS].map(|()| plan.buffer("a snapshot of a layer's state", Role::Cache, bytes));
            parts.push(Part { live, copies, bytes, shape });
        };
        for carried in carried {
            match carried {
                Carried::State(buffer) => {
                    let bytes = plan.buffers()[buffer.index()].bytes / u64::from(plan.states);
                    add(plan, buffer, Shape::Whole, bytes);
                    slack = 0;
                }
                // Nothing is overwritten in it.
                Carried::Ring { cache, .. } if cache.capacity >= context => {}
                Carried::Ring { cache: KvCache { keys, values, capacity }, heads, window } => {
                    let kept = window - 1;
                    for buffer in [keys, values] {
                        add(
                            plan,
                            buffer,
                            Shape::Ring { heads, capacity, kept },
                            2 * u64::from(kept) * u64::from(heads.kv_width()),
                        );
                    }
                    slack = slack.min(capacity - kept);
                }
            }
        }
        Self { parts, slack }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Makes a state that of a sequence without tokens.
    pub fn clear(&self, state: u32) -> Vec<Command> {
        let clear = |part: &Part| match part.shape {
            Shape::Whole => Some(Command::Clear(part.live.at(u64::from(state) * part.bytes), part.bytes)),
            Shape::Ring { .. } => None,
        };
        self.parts.iter().filter_map(clear).collect()
    }

    /// Each buffer that a sequence has a whole part of, with the size of that. Rings are not among them.
    pub fn whole_parts(&self) -> impl Iterator<Item = (BufferId, u64)> {
        self.parts.iter().flat_map(|part| {
            let live = matches!(part.shape, Shape::Whole).then_some(part.live);
            part.copies.into_iter().chain(live).map(|buffer| (buffer, part.bytes))
        })
    }

    /// Copies a state after `length` tokens into one of its snapshots.
    pub fn save(&self, state: u32, snapshot: usize, length: u32) -> Vec<Command> {
        let mut commands = Vec::new();
        for &Part { live, copies, bytes, shape } in &self.parts {
            let start = u64::from(state) * bytes;
            let mut copy = |from, to, bytes| {
                commands.push(Command::Copy { from: live.at(from), to: copies[snapshot].at(start + to), bytes })
            };
            match shape {
                Shape::Whole => copy(start, 0, bytes),
                Shape::Ring { heads, capacity, kept } => {
                    let bytes = |head: u32, stride: u32, slots: u32| {
                        2 * u64::from(heads.size) * (u64::from(head) * u64::from(stride) + u64::from(slots))
                    };
                    let first = length.saturating_sub(kept);
                    // The slots may lie across the end of the ring.
                    let turn = (first + 1).next_multiple_of(capacity).min(length);
                    for slots in [first..turn, turn..length].into_iter().filter(|slots| !slots.is_empty()) {
                        for head in 0..heads.kv {
                            let from = bytes(state * heads.kv + head, capacity, slots.start % capacity);
                            copy(from, bytes(head, kept, slots.start - first), bytes(0, 0, slots.end - slots.start));
                        }
                    }
                }
            }
        }
        commands
    }

    /// Copies it back.
    pub fn restore(&self, state: u32, snapshot: usize, length: u32) -> Vec<Command> {
        let reversed = |command| match command {
            Command::Copy { from, to, bytes } => Command::Copy { from: to, to: from, bytes },
            other => other,
        };
        self.save(state, snapshot, length).into_iter().map(reversed).collect()
    }
}
