//! A decoder's buffers and programs.

use ocellus_plan::{BufferId, Draw, Epilogue, Form, List, NormFirst, Op, Plan, Program, ProgramId, Sample, Sampler};

use super::{Decoder, Scratch};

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
        let prefill_rows =
            plan.capacities.prefill_rows.min(self.context).min(plan.rows_in_a_buffer(4 * u64::from(spec.widest())));
        let scratch = Scratch::new(plan, spec, prefill_rows);
        let taps: Vec<_> = (0..self.taps).map(|_| plan.rows("a picture's further features", prefill_rows, spec.width)).collect();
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
        let head = plan.program(head);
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
        let mut record = |form, taps: &[BufferId]| {
            let mut program = Program::new(form);
            program.embed(&self.embedding, ids, scratch.stream);
            let layers = self.layers.iter().filter(|layer| sees_pictures || layer.picture_slots().is_none());
            for (index, layer) in layers.enumerate() {
                layer.record(&mut program, scratch);
                if let Some(&tap) = taps.get(index) {
                    program.add(self.spec.width, tap, scratch.stream);
                }
            }
            plan.program(program)
        };
        TextPrograms { step: record(Form::Step, &[]), prefill: record(Form::Rows, taps) }
    }
}
