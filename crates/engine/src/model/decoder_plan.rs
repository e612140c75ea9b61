//! A decoder's buffers and programs.

use ocellus_plan::{
    BufferId, Draw, Embed, Epilogue, Form, Function, List, NormFirst, Op, Plan, Program, ProgramId, Sample, Sampler,
};

use super::{Body, CarriedPlan, Decoder, Layer, Scratch, Widths};

pub(crate) struct DecoderPlan {
    pub context: u32,
    pub vocabulary: u32,
    /// The most rows that a prefill takes at once.
    pub prefill_rows: u32,
    pub steps_in_flight: u32,
    /// The tokens of a run. Picking a token leaves it in the first place, where the next step reads it.
    pub ids: BufferId,
    pub scratch: Scratch,
    /// Rows that a prefill adds to the stream after each of the first layers. They are zeros for text.
    pub taps: Vec<BufferId>,
    pub carried: CarriedPlan,
    /// It is present if a prefill leaves out the last layers.
    pub tail: Option<Tail>,
    /// A copy of the stream's row for the prompt's last token, which each of its answers starts from.
    pub last_row: BufferId,
    pub logits: BufferId,
    pub sampler: Sampler,
    /// The layers, for tokens that see no picture through a layer of its own.
    pub text: TextPrograms,
    /// It is present if some layers attend to pictures.
    pub seeing: Option<Seeing>,
    /// It turns the stream's first row into logits.
    pub head: ProgramId,
    /// For each kind of [`Draw`], the program that picks a token from the logits.
    pub pickers: [ProgramId; 4],
}

/// The operations from tokens to the end of the last layer, in both forms.
#[derive(Clone, Copy)]
pub(crate) struct TextPrograms {
    pub prefill: ProgramId,
    pub step: ProgramId,
}

pub(crate) struct Tail {
    /// It takes the stream's first row through those layers.
    pub program: ProgramId,
    /// It has room for one token's [inputs](super::TokenInputs), on their way to the first row.
    pub inputs: BufferId,
}

pub(crate) struct Seeing {
    /// The picture rows that the caches hold.
    pub slots: u32,
    /// It caches the picture rows that are in the stream.
    pub store_pictures: ProgramId,
    /// All layers, with those that attend to pictures.
    pub text: TextPrograms,
}

impl DecoderPlan {
    /// The spans in which a run's tokens see the text so far.
    pub const TEXT_KEYS: List = List(0);
    /// The spans in which the same rows see pictures.
    pub const PICTURE_KEYS: List = List(1);
}

impl Decoder {
    pub fn plan(&self, plan: &mut Plan) -> DecoderPlan {
        let spec = &self.spec;
        let vocabulary = self.head.matrix.rows;
        let bodies = || self.layers.iter().flat_map(Layer::bodies);
        let input_width = self.token_inputs.as_ref().map_or(0, |inputs| inputs.width);
        let widths = bodies()
            .map(Body::widths)
            .fold(spec.widths(), Widths::or)
            .or(Widths { spare: input_width, ..Widths::default() });
        let prefill_rows =
            plan.capacities.prefill_rows.min(self.context).min(plan.rows_in_a_buffer(4 * u64::from(widths.widest())));
        let mut scratch = Scratch::new(plan, spec, widths, prefill_rows);
        scratch.window_rotations =
            self.window_rope.as_ref().map(|rope| plan.rows("rotary angles", prefill_rows, rope.width()));
        let taps: Vec<_> =
            (0..self.taps).map(|_| plan.rows("a picture's further features", prefill_rows, spec.width)).collect();
        let ids = plan.rows("token ids", prefill_rows, 1);
        let logits = plan.rows("logits", 1, vocabulary);
        let sampler = plan.sampler(vocabulary);
        // A step gives a token, and its logits if they are asked for.
        plan.step_result_bytes = 4 + 4 * u64::from(vocabulary);

        let text = self.text_programs(plan, &scratch, ids, &taps, false);
        let seeing = self.picture_slots().map(|slots| {
            let mut store_pictures = Program::new(Form::Rows);
            for layer in self.layers.iter().filter(|layer| layer.picture_slots().is_some()) {
                layer.record_keys(&mut store_pictures, &scratch);
            }
            let text = self.text_programs(plan, &scratch, ids, &taps, true);
            Seeing { slots, store_pictures: plan.program(store_pictures), text }
        });

        let mut head = Program::new(Form::Step);
        let norm = NormFirst { norm: self.norm, scratch: scratch.narrow };
        head.norm_linear(scratch.stream, norm, &self.head, Epilogue::write(logits));
        if let Some(cap) = self.logit_cap {
            head.map_in_place(vocabulary.next_multiple_of(4), logits, Function::Cap(cap));
        }
        let head = plan.program(head);
        let tail = (self.forgetful_layers > 0).then(|| {
            let mut program = Program::new(Form::Step);
            let layers = &self.layers[self.layers.len() - self.forgetful_layers..];
            layers.iter().for_each(|layer| layer.record(&mut program, &scratch));
            Tail { program: plan.program(program), inputs: plan.rows("a token's inputs", 1, input_width) }
        });
        let pickers = Draw::ALL.map(|draw| {
            let mut picker = Program::new(Form::Step);
            picker.record(Op::Sample(Sample { sampler, draw, logits, vocabulary, ids }));
            plan.program(picker)
        });

        let last_row = plan.rows("the last row", 1, spec.width);
        DecoderPlan {
            context: self.context,
            vocabulary,
            prefill_rows,
            steps_in_flight: plan.capacities.steps_in_flight,
            ids,
            scratch,
            taps,
            carried: CarriedPlan::new(plan, bodies().flat_map(Body::carried), self.context),
            tail,
            last_row,
            logits,
            sampler,
            text,
            seeing,
            head,
            pickers,
        }
    }

    fn text_programs(
        &self,
        plan: &mut Plan,
        scratch: &Scratch,
        ids: BufferId,
        taps: &[BufferId],
        sees_pictures: bool,
    ) -> TextPrograms {
        let mut record = |form, taps: &[BufferId], left_out: usize| {
            let mut program = Program::new(form);
            program.record(Op::Embed(Embed {
                factor: self.embedding_factor,
                ..Embed::plain(&self.embedding, ids, scratch.stream)
            }));
            if let Some(inputs) = &self.token_inputs {
                (inputs.prepare)(&mut program, scratch);
            }
            let layers = self.layers[..self.layers.len() - left_out]
                .iter()
                .filter(|layer| sees_pictures || layer.picture_slots().is_none());
            for (index, layer) in layers.enumerate() {
                layer.record(&mut program, scratch);
                if let Some(&tap) = taps.get(index) {
                    program.add(self.spec.width, tap, scratch.stream);
                }
            }
            plan.program(program)
        };
        TextPrograms { step: record(Form::Step, &[], 0), prefill: record(Form::Rows, taps, self.forgetful_layers) }
    }
}
