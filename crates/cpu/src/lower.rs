//! From operations to the kernels' tasks.

use ocellus_cpu_kernels::{
    self as kernels, Cache, Encoding, InstructionSet, Region, Rows, Seen, Slot, Slots, Task, Weights,
};
use ocellus_formats::Dtype;
use ocellus_plan::{
    Activation, Attend, Attention, BufferId, Columns, Combine, Convolve, DeltaRule, Embed, Epilogue, Form, Function,
    Heads, KvCache, Map, Multiply, Norm, Normalize, Op, PrepareHeads, Segment, Span, Spans,
};

use crate::arena::{Arena, Extent};

/// A matmul encodes so many rows at a time, which bounds the memory for that.
pub(crate) const BATCH_ROWS: usize = 512;

pub(crate) struct Lowering<'a> {
    pub arena: &'a Arena,
    /// That of the machine's memory.
    pub address: usize,
    pub set: InstructionSet,
}

fn activation(activation: Activation) -> kernels::Activation {
    match activation {
        Activation::Identity => kernels::Activation::Identity,
        Activation::Sigmoid => kernels::Activation::Sigmoid,
        Activation::Silu => kernels::Activation::Silu,
        Activation::Gelu => kernels::Activation::Gelu,
        Activation::GeluTanh => kernels::Activation::GeluTanh,
        Activation::QuickGelu => kernels::Activation::QuickGelu,
    }
}

/// Where the rows from `first_row` on are stored.
fn slots(spans: &Spans, first_row: usize) -> Slots {
    Slots(std::array::from_fn(|row| {
        let (state, slot) = spans.place_of((first_row + row) as u32);
        Slot { state, slot }
    }))
}

impl Lowering<'_> {
    pub fn region<T>(&self, extent: Extent) -> Region<T> {
        Region::new(self.address + extent.offset as usize, extent.bytes as usize / size_of::<T>())
    }

    fn buffer<T>(&self, id: BufferId) -> Region<T> {
        self.region(self.arena.buffers[id.index()])
    }

    fn vector(&self, id: Option<BufferId>, length: u32) -> Region<f32> {
        id.map_or(Region::EMPTY, |id| self.buffer(id).take(length as usize))
    }

    fn rows(&self, id: BufferId, width: u32) -> Rows {
        Rows { values: self.buffer(id), width: width as usize }
    }

    /// Those from a span's first on.
    fn rows_of(&self, span: &Span, id: BufferId, width: u32) -> Rows {
        self.rows(id, width).skip(span.rows.start as usize)
    }

    fn columns(&self, Columns { buffer, row_width, first }: Columns) -> kernels::Columns {
        kernels::Columns { rows: self.rows(buffer, row_width), first: first as usize }
    }

    fn norm(&self, norm: &Norm, width: u32) -> kernels::Norm {
        kernels::Norm {
            gain: self.vector(Some(norm.gain), width),
            bias: self.vector(norm.bias, width),
            epsilon: norm.epsilon,
        }
    }

    fn cache(&self, id: BufferId, heads: u32, size: u32, capacity: u32) -> Cache {
        Cache { halves: self.buffer(id), heads: heads as usize, capacity: capacity as usize, size: size as usize }
    }

    fn keys_and_values(&self, heads: Heads, cache: KvCache) -> [Cache; 2] {
        [cache.keys, cache.values].map(|id| self.cache(id, heads.kv, heads.size, cache.capacity))
    }

    pub fn weights(&self, segment: &Segment) -> Weights {
        let layout = segment.dtype.layout();
        let format = kernels::Format {
            bits: layout.bits as usize,
            record_blocks: layout.record_blocks as usize,
            header_words: layout.header_words as usize,
            scale_words: layout.scale_words as usize,
            has_offset: layout.has_offset,
            is_bf16: segment.dtype == Dtype::Bf16,
        };
        Weights {
            words: self.buffer(segment.buffer),
            format,
            rows: segment.rows as usize,
            width: segment.width as usize,
        }
    }

    /// Appends an operation's tasks. Picking a token has none, since the host does that.
    pub fn lower(&self, op: &Op, form: Form, spans: &Spans, tasks: &mut Vec<Task>) {
        match op {
            Op::Embed(op) => self.embed(op, spans, tasks),
            Op::Map(op) => tasks.push(self.map(op, spans)),
            Op::Normalize(op) => tasks.push(self.normalize(op, spans)),
            Op::Multiply(op) => self.multiply(op, form, spans, tasks),
            Op::PrepareHeads(op) => tasks.push(self.prepare_heads(op, spans)),
            Op::Attend(op) if form != Form::Rows => tasks.extend(self.attend_step(op, spans)),
            Op::Attend(op) => tasks.extend(spans.all().iter().map(|span| self.attend_rows(op, span))),
            Op::Convolve(op) => tasks.extend(spans.all().iter().map(|span| self.convolve(op, span))),
            Op::DeltaRule(op) => tasks.extend(spans.all().iter().map(|span| self.delta_rule(op, span))),
            Op::Sample(_) => {}
        }
    }

    fn embed(&self, op: &Embed, spans: &Spans, tasks: &mut Vec<Task>) {
        tasks.extend(op.table.segments.iter().map(|segment| {
            Task::Embed(kernels::Embed {
                table: self.weights(segment),
                first_id: segment.first_row,
                ids: self.buffer(op.ids).take(spans.rows() as usize),
                factor: op.factor,
                gain: self.vector(op.gain, op.table.width),
                shares: self.vector(op.shares, spans.rows()),
                accumulate: op.accumulate,
                output: self.rows(op.output, op.table.width),
            })
        }));
    }

    fn map(&self, &Map { width, input, function, combine, output }: &Map, spans: &Spans) -> Task {
        assert!(input == output || input.buffer != output.buffer);
        let function = match function {
            Function::Activate(function) => kernels::Function::Activate(activation(function)),
            Function::Times(factor) => kernels::Function::Times(factor),
            Function::Gain(gain) => kernels::Function::Gain(self.buffer(gain)),
            Function::Clamp(bounds) => kernels::Function::Clamp(bounds.map(|bound| self.buffer(bound))),
            Function::Cap(cap) => kernels::Function::Cap(cap),
            Function::Mean(terms) => kernels::Function::Mean(terms as usize),
        };
        let combine = match combine {
            Combine::Replace => kernels::Combine::Replace,
            Combine::Add => kernels::Combine::Add,
            Combine::Multiply => kernels::Combine::Multiply,
        };
        let (input, output) = (self.columns(input), self.columns(output));
        Task::Map(kernels::Map { rows: spans.rows() as usize, width: width as usize, input, function, combine, output })
    }

    fn convolve(&self, op: &Convolve, span: &Span) -> Task {
        assert_ne!(op.input.buffer, op.output);
        let rows = self.rows_of(span, op.input.buffer, op.input.row_width);
        let columns = |first: u32| kernels::Columns { rows, first: first as usize };
        Task::Convolve(kernels::Convolve {
            rows: span.rows.len(),
            taps: op.taps as usize,
            input: columns(op.input.first),
            gates: op.gates.map_or([kernels::Columns::EMPTY; 2], |firsts| firsts.map(columns)),
            weights: self.rows(op.weights, op.width),
            activation: activation(op.activation),
            history: self.rows(op.history, op.width).skip((span.state * (op.taps - 1)) as usize),
            output: self.rows_of(span, op.output, op.width),
        })
    }

    fn delta_rule(&self, op: &DeltaRule, span: &Span) -> Task {
        assert!(op.input != op.output && op.gates != op.output);
        let heads = op.heads;
        Task::DeltaRule(kernels::DeltaRule {
            rows: span.rows.len(),
            key_heads: heads.keys as usize,
            key_size: heads.key_size as usize,
            take_turns: heads.take_turns,
            input: self.rows_of(span, op.input, heads.qkv_width()),
            gates: self.rows_of(span, op.gates, heads.gate_width()),
            fade_bias: self.vector(Some(op.fade_bias), heads.values),
            fade_rates: self.vector(Some(op.fade_rates), heads.values),
            state: self.buffer(op.state).skip(span.state as usize * heads.state_values() as usize),
            output: self.rows_of(span, op.output, heads.value_width()),
        })
    }

    fn normalize(&self, op: &Normalize, spans: &Spans) -> Task {
        assert_ne!(op.input, op.output);
        let (output, keys) = match op.capacity {
            None => (self.rows(op.output, op.parts * op.width), Cache::EMPTY),
            Some(capacity) => (Rows::EMPTY, self.cache(op.output, op.parts, op.width, capacity)),
        };
        Task::Normalize(kernels::Normalize {
            norm: self.norm(&op.norm, op.width),
            rows: spans.rows() as usize,
            input: self.rows(op.input, op.parts * op.width),
            output,
            accumulate: op.accumulate,
            keys,
            slots: slots(spans, 0),
        })
    }

    fn multiply(&self, op: &Multiply, form: Form, spans: &Spans, tasks: &mut Vec<Task>) {
        let matrix = &op.linear.matrix;
        let norm = op.norm.map_or(kernels::Norm::NONE, |first| self.norm(&first.norm, matrix.width));
        let encoded = self.region(self.arena.encoded);
        for first_row in (0..spans.rows() as usize).step_by(BATCH_ROWS) {
            let rows = BATCH_ROWS.min(spans.rows() as usize - first_row);
            let epilogue = self.epilogue(op.epilogue, matrix.rows.next_multiple_of(4), first_row, spans);
            let mut last_encoding = None;
            for segment in &matrix.segments {
                let weights = self.weights(segment);
                let encoding = Encoding::of(&weights, self.set);
                let input = kernels::Input { rows: self.rows(op.input, matrix.width).skip(first_row), norm, encoding };
                let output = kernels::Output {
                    first_column: segment.first_row as usize,
                    columns: segment.rows.next_multiple_of(4) as usize,
                    bias: self.vector(op.linear.bias, matrix.rows),
                    epilogue,
                };
                if form != Form::Rows {
                    tasks.push(Task::Matvec(kernels::Matvec { input, rows, weights, output }));
                    continue;
                }
                if last_encoding.replace(encoding) != Some(encoding) {
                    tasks.push(Task::Encode(kernels::Encode { input, rows, encoded }));
                }
                tasks.push(Task::Matmul(kernels::Matmul { encoded, rows, weights, output }));
            }
        }
    }

    fn prepare_heads(&self, op: &PrepareHeads, spans: &Spans) -> Task {
        let PrepareHeads { input, query_gain, key_gain, epsilon, attention, rotations, .. } = *op;
        assert_ne!(input, attention.queries);
        let heads = attention.heads;
        let epilogue = self.epilogue(Epilogue::Qkv { attention, rotations }, heads.qkv_width(), 0, spans);
        Task::PrepareHeads(kernels::PrepareHeads {
            rows: spans.rows() as usize,
            input: self.rows(input, op.input_width),
            query_factor: op.query_factor,
            normalizes_values: op.normalizes_values,
            norms: [query_gain, key_gain.unwrap_or(query_gain)]
                .map(|gain| self.norm(&Norm { gain, bias: None, epsilon }, heads.size)),
            heads: [heads.query as usize, heads.kv as usize],
            output: kernels::Output {
                first_column: 0,
                columns: (op.row_heads() * heads.size) as usize,
                bias: Region::EMPTY,
                epilogue,
            },
        })
    }

    /// The epilogue for the rows from `first_row` on, which have so many `outputs`.
    fn epilogue(&self, epilogue: Epilogue, outputs: u32, first_row: usize, spans: &Spans) -> kernels::Epilogue {
        let rows = |id, width| self.rows(id, width).skip(first_row);
        let heads_to = |heads: Heads, queries, [keys, values]: [Cache; 2], rotations: Option<BufferId>| {
            let rotations = rotations.map_or(Rows::EMPTY, |id| rows(id, heads.size));
            let slots = slots(spans, first_row);
            kernels::Epilogue::Heads { size: heads.size as usize, rotations, queries, keys, values, slots }
        };
        match epilogue {
            Epilogue::Write(function, output) => kernels::Epilogue::Write(activation(function), rows(output, outputs)),
            Epilogue::Add { stream, gain } => kernels::Epilogue::Add(self.vector(gain, outputs), rows(stream, outputs)),
            Epilogue::Gated(function, output) => {
                kernels::Epilogue::Gated(activation(function), rows(output, outputs / 2))
            }
            Epilogue::Qkv { attention: Attention { heads, queries, cache }, rotations } => {
                heads_to(heads, rows(queries, heads.query_width()), self.keys_and_values(heads, cache), rotations)
            }
            Epilogue::Keys(heads, cache) => {
                heads_to(heads, Rows::EMPTY, [self.keys_and_values(heads, cache)[0], Cache::EMPTY], None)
            }
            Epilogue::Values(heads, cache) => {
                heads_to(heads, Rows::EMPTY, [Cache::EMPTY, self.keys_and_values(heads, cache)[1]], None)
            }
        }
    }

    /// The operands of attention over all rows and states, with no range of keys yet.
    fn attention(&self, op: &Attend) -> kernels::Attention {
        let Attention { heads, queries, cache } = op.attention;
        assert_ne!(queries, op.output);
        let [keys, values] = self.keys_and_values(heads, cache);
        let [queries, output] = [queries, op.output].map(|id| self.rows(id, heads.query_width()));
        kernels::Attention { queries, keys, values, first_key: 0, end_key: 0, output }
    }

    fn attend_rows(&self, op: &Attend, span: &Span) -> Task {
        let (all, first_row, state) = (self.attention(op), span.rows.start as usize, span.state as usize);
        // Flash attention applies the window itself, since its rows differ in that.
        let seen = span.keys_within(span.rows.end - 1, None);
        let attention = kernels::Attention {
            queries: all.queries.skip(first_row),
            keys: all.keys.skip(state),
            values: all.values.skip(state),
            first_key: seen.start as usize,
            end_key: seen.end.max(seen.start) as usize,
            output: all.output.skip(first_row),
        };
        Task::AttendRows(kernels::AttendRows {
            attention,
            rows: span.rows.len(),
            position: span.position as usize,
            causal: span.causal,
            window: op.window.unwrap_or(0) as usize,
        })
    }

    fn attend_step(&self, op: &Attend, spans: &Spans) -> [Task; 2] {
        let mut seen = [Seen::default(); Slots::LISTED];
        for span in spans.all() {
            let keys = span.keys_within(span.rows.start, op.window);
            seen[span.rows.start as usize] = Seen { state: span.state, first_key: keys.start, end_key: keys.end };
        }
        let (attention, results) = (self.attention(op), self.region(self.arena.splits));
        let step = kernels::AttendStep { attention, rows: spans.rows() as usize, seen, results };
        [Task::AttendStep(step), Task::Merge(kernels::Merge(step))]
    }
}
