//! What layers keep of a sequence that later tokens overwrite, and the snapshots that let a sequence go back all the same.

use ocellus_plan::{BufferId, Command, Heads, KvCache, Plan, Role};

/// A conversation is picked up again at so many places.
pub(crate) const SNAPSHOTS: usize = 2;

#[derive(Clone, Copy)]
pub(crate) enum Carried {
    /// All of a buffer, which each token changes. It starts as zeros.
    State(BufferId),
    /// A cache that holds little more than its layer's window.
    Ring { cache: KvCache, heads: Heads, window: u32 },
}

/// A buffer that is carried, and its copy in each snapshot.
struct Part {
    live: BufferId,
    copies: [BufferId; SNAPSHOTS],
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Shape {
    Whole {
        bytes: u64,
    },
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
            parts.push(Part { live, copies, shape });
        };
        for carried in carried {
            match carried {
                Carried::State(buffer) => {
                    let bytes = plan.buffers()[buffer.index()].bytes;
                    add(plan, buffer, Shape::Whole { bytes }, bytes);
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

    /// Makes the state that of a sequence without tokens.
    pub fn clear(&self) -> Vec<Command> {
        let clear = |part: &Part| match part.shape {
            Shape::Whole { bytes } => Some(Command::Clear(part.live.at(0), bytes)),
            Shape::Ring { .. } => None,
        };
        self.parts.iter().filter_map(clear).collect()
    }

    /// Copies the state after `length` tokens into a snapshot.
    pub fn save(&self, snapshot: usize, length: u32) -> Vec<Command> {
        let mut commands = Vec::new();
        for Part { live, copies, shape } in &self.parts {
            let mut copy = |from, to, bytes| {
                commands.push(Command::Copy { from: live.at(from), to: copies[snapshot].at(to), bytes })
            };
            match *shape {
                Shape::Whole { bytes } => copy(0, 0, bytes),
                Shape::Ring { heads, capacity, kept } => {
                    let bytes = |head: u32, stride: u32, slots: u32| {
                        2 * u64::from(heads.size) * (u64::from(head) * u64::from(stride) + u64::from(slots))
                    };
                    let first = length.saturating_sub(kept);
                    // The slots may lie across the end of the ring.
                    let turn = (first + 1).next_multiple_of(capacity).min(length);
                    for slots in [first..turn, turn..length].into_iter().filter(|slots| !slots.is_empty()) {
                        for head in 0..heads.kv {
                            let (from, to) =
                                (bytes(head, capacity, slots.start % capacity), bytes(head, kept, slots.start - first));
                            copy(from, to, bytes(0, 0, slots.end - slots.start));
                        }
                    }
                }
            }
        }
        commands
    }

    /// Copies it back.
    pub fn restore(&self, snapshot: usize, length: u32) -> Vec<Command> {
        let reversed = |command| match command {
            Command::Copy { from, to, bytes } => Command::Copy { from: to, to: from, bytes },
            other => other,
        };
        self.save(snapshot, length).into_iter().map(reversed).collect()
    }
}
