//! Looking up rows of a matrix, and functions of single values.

use ocellus_plan::{Activation, Combine, Embed, Function, Map};
use ocellus_shaders::KernelKey;

use super::linear::function_of;
use super::{Count, Dispatch, Lowering, weights};

impl Lowering<'_> {
    pub(super) fn embed(&mut self, op: &Embed) {
        for segment in &op.table.segments {
            let variant = weights::reading("embed", segment)
                .flag("ACCUMULATE", op.accumulate)
                .real("FACTOR", op.factor)
                .flag("GAIN", op.gain.is_some())
                .flag("SHARES", op.shares.is_some());
            self.for_each_four(variant, op.table.width)
                .bind("packets", segment.buffer)
                .bind("ids", op.ids)
                .bind_if_present("gain", op.gain)
                .bind_if_present("shares", op.shares)
                .bind("output", op.output);
        }
    }

    pub(super) fn map(&mut self, &Map { width, input, function, combine, output }: &Map) {
        let (mut factor, mut activation, mut gain, mut bounds, mut cap) = (1.0, Activation::Identity, None, None, None);
        match function {
            Function::Activate(own) => activation = own,
            Function::Times(own) => factor = own,
            Function::Gain(own) => gain = Some(own),
            Function::Clamp(own) => bounds = Some(own),
            Function::Cap(own) => (factor, activation, cap) = (2.0 / own, Activation::Sigmoid, Some(own)),
            Function::Mean(terms) => factor = 1.0 / terms as f32,
        }
        let combine = match combine {
            Combine::Replace => "replaced",
            Combine::Add => "added",
            Combine::Multiply => "multiplied",
        };
        let variant = KernelKey::of("map")
            .number("WIDTH", width)
            .flag("IN_PLACE", input == output)
            .number("INPUT_WIDTH", input.row_width)
            .number("FIRST_INPUT", input.first)
            .number("OUTPUT_WIDTH", output.row_width)
            .number("FIRST_OUTPUT", output.first)
            .number("TERMS", function.terms())
            .real("FACTOR", factor)
            .word("ACTIVATION", function_of(activation))
            .flag("GAIN", gain.is_some())
            .flag("CLAMP", bounds.is_some())
            .flag("CAPPED", cap.is_some())
            .real("CAP", cap.unwrap_or(0.0))
            .word("COMBINE", combine);
        self.for_each_four(variant, width)
            .bind_if_present("input", (input != output).then_some(input.buffer))
            .bind_if_present("gain", gain)
            .bind_if_present("least", bounds.map(|[least, _]| least))
            .bind_if_present("most", bounds.map(|[_, most]| most))
            .bind("output", output.buffer);
    }

    fn for_each_four(&mut self, variant: KernelKey, width: u32) -> &mut Dispatch {
        let threads = self.tuning.threads;
        self.dispatch(variant.number("THREADS", threads), [Count::Fixed((width / 4).div_ceil(threads)), Count::Rows(1)])
    }
}
