//! A decoder's buffers and programs.

use ocellus_plan::{
    BufferId, Draw, Embed, Epilogue, Form, Function, Heads, KvCache, List, NormFirst, Op, Plan, Program, ProgramId,
    Sample, Sampler,
};

use super::{Body, CarriedPlan, Decoder, Layer, Scratch, Widths};

pub(crate) struct DecoderPlan {
    pub context: u32,
    pub vocabulary: u32,
    pub steps_in_flight: u32,
    /// A prefill and a step share no activations, so steps can go on in the middle of a prefill's run.
    pub prefill: Lane,
    pub step: Lane,
    /// Rows that a prefill adds to the stream after each of the first layers. They are zeros for text.
    pub taps: Vec<BufferId>,
    /// The caches of the text's keys and values.
    pub caches: Vec<(KvCache, Heads)>,
    pub carried: CarriedPlan,
    /// It is present if a prefill leaves out the last layers.
    pub tail: Option<Tail>,
    /// It is present if some layers attend to pictures.
    pub seeing: Option<Seeing>,
    /// It turns the rows of a step's stream into `logits`.
    pub head: ProgramId,
    pub logits: BufferId,
    /// The one row that tokens are picked from. With one state, it is the same buffer.
    pub picked_logits: BufferId,
    pub states: Vec<StatePlan>,
}

/// The way from tokens to the end of the last layer, in one form.
pub(crate) struct Lane {
    /// The most rows that it takes at once.
    pub rows: u32,
    /// The tokens of a run.
    pub ids: BufferId,
    pub scratch: Scratch,
    /// Its layers, for tokens that see no picture through a layer of its own.
    text: ProgramId,
    /// All layers, if some attend to pictures.
    seeing: Option<ProgramId>,
}

impl Lane {
    /// The program for tokens that see so many picture rows through layers of their own.
    pub fn program(&self, picture_rows: u32) -> ProgramId {
        self.seeing.filter(|_| picture_rows > 0).unwrap_or(self.text)
    }
}

/// What a sequence has besides its part of each cache.
pub(crate) struct StatePlan {
    /// A copy of the stream's row for the prompt's last token, which each of its answers starts from.
    pub last_row: BufferId,
    pub sampler: Sampler,
    /// The token that was picked last.
    pub token: BufferId,
    /// For each kind of [`Draw`], the program that picks a token. They work on [`DecoderPlan::picking_list`].
    pub pickers: [ProgramId; 4],
}

pub(crate) struct Tail {
    /// It takes the first row of a prefill's stream through those layers.
    pub program: ProgramId,
    /// It has room for one token's [inputs](super::TokenInputs), on their way to the first row.
    pub inputs: BufferId,
}

pub(crate) struct Seeing {
    /// The picture rows that the caches hold.
    pub slots: u32,
    /// It caches the picture rows that are in a prefill's stream.
    pub store_pictures: ProgramId,
}

impl DecoderPlan {
    /// The spans in which a run's tokens see the text so far.
    pub const TEXT_KEYS: List = List(0);
    /// The spans in which the same rows see pictures.
    pub const PICTURE_KEYS: List = List(1);

    /// The span of the row that a state's token is picked after. A GPU can change a list only between two submissions,
    /// so each state has its own.
    pub fn picking_list(state: u32) -> List {
        List(2 + state as usize)
    }
}

impl Decoder {
    pub fn plan(&self, plan: &mut Plan) -> DecoderPlan {
        let vocabulary = self.head.matrix.rows;
        let bodies = || self.layers.iter().flat_map(Layer::bodies);
        let inputs = self.token_inputs.as_ref().map_or(0, |inputs| inputs.width);
        let widths = bodies().map(Body::widths).fold(self.spec.widths(), Widths::or);
        let widths = widths.or(Widths { spare: inputs, inputs, ..Widths::default() });
        let prefill_rows =
            plan.capacities.prefill_rows.min(self.context).min(plan.rows_in_a_buffer(4 * u64::from(widths.widest())));
        let taps: Vec<_> =
            (0..self.taps).map(|_| plan.rows("a picture's further features", prefill_rows, self.spec.width)).collect();
        let step_form = Form::of_steps(plan.states);
        let step = self.lane(plan, step_form, widths, step_form.step_rows().unwrap_or(1), &[]);
        let prefill = self.lane(plan, Form::Rows, widths, prefill_rows, &taps);

        let seeing = self.picture_slots().map(|slots| {
            let mut store_pictures = Program::new(Form::Rows);
            for layer in self.layers.iter().filter(|layer| layer.picture_slots().is_some()) {
                layer.record_keys(&mut store_pictures, &prefill.scratch);
            }
            Seeing { slots, store_pictures: plan.program(store_pictures) }
        });
        let tail = (self.forgetful_layers > 0).then(|| {
            let mut program = Program::new(step_form);
            let layers = &self.layers[self.layers.len() - self.forgetful_layers..];
            layers.iter().for_each(|layer| layer.record(&mut program, &prefill.scratch));
            Tail { program: plan.program(program), inputs: plan.rows("a token's inputs", 1, inputs) }
        });

        let logit_width = vocabulary.next_multiple_of(4);
        let logits = plan.rows("logits", step.rows, logit_width);
        let picked_logits = if step.rows > 1 { plan.rows("logits", 1, logit_width) } else { logits };
        // For each row, a step gives a token, and its logits if they are asked for.
        plan.step_result_bytes = u64::from(step.rows) * (4 + 4 * u64::from(vocabulary));
        let mut head = Program::new(step_form);
        let norm = NormFirst { norm: self.norm, scratch: step.scratch.narrow };
        head.norm_linear(step.scratch.stream, norm, &self.head, Epilogue::write(logits));
        if let Some(cap) = self.logit_cap {
            head.map_in_place(logit_width, logits, Function::Cap(cap));
        }

        DecoderPlan {
            context: self.context,
            vocabulary,
            steps_in_flight: plan.capacities.steps_in_flight,
            prefill,
            step,
            taps,
            caches: bodies().filter_map(Body::own_cache).collect(),
            carried: CarriedPlan::new(plan, bodies().flat_map(Body::carried), self.context),
            tail,
            seeing,
            head: plan.program(head),
            logits,
            picked_logits,
            states: (0..plan.states).map(|state| self.state_plan(plan, state, picked_logits)).collect(),
        }
    }

    fn state_plan(&self, plan: &mut Plan, state: u32, logits: BufferId) -> StatePlan {
        let vocabulary = self.head.matrix.rows;
        let sampler = plan.sampler(vocabulary);
        let token = plan.rows("the picked token", 1, 1);
        let pickers = Draw::ALL.map(|draw| {
            let mut picker = Program { list: DecoderPlan::picking_list(state), ..Program::new(Form::Step) };
            picker.record(Op::Sample(Sample { sampler, draw, logits, vocabulary, ids: token }));
            plan.program(picker)
        });
        StatePlan { last_row: plan.rows("the last row", 1, self.spec.width), sampler, token, pickers }
    }

    fn lane(&self, plan: &mut Plan, form: Form, widths: Widths, rows: u32, taps: &[BufferId]) -> Lane {
        let mut scratch = Scratch::new(plan, &self.spec, widths, rows);
        scratch.window_rotations = self.window_rope.as_ref().map(|rope| plan.rows("rotary angles", rows, rope.width()));
        let ids = plan.rows("token ids", rows, 1);
        let left_out = if form == Form::Rows { self.forgetful_layers } else { 0 };
        let mut record = |sees_pictures: bool| {
            let mut program = Program::new(form);
            program.record(Op::Embed(Embed {
                factor: self.embedding_factor,
                ..Embed::plain(&self.embedding, ids, scratch.stream)
            }));
            if let Some(inputs) = &self.token_inputs {
                (inputs.prepare)(&mut program, &scratch);
            }
            let layers = self.layers[..self.layers.len() - left_out]
                .iter()
                .filter(|layer| sees_pictures || layer.picture_slots().is_none());
            for (index, layer) in layers.enumerate() {
                layer.record(&mut program, &scratch);
                if let Some(&tap) = taps.get(index) {
                    program.add(self.spec.width, tap, scratch.stream);
                }
            }
            plan.program(program)
        };
        Lane { rows, ids, scratch, text: record(false), seeing: self.picture_slots().map(|_| record(true)) }
    }
}
