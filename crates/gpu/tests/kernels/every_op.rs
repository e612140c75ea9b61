//! A plan that uses every operation, weight type and epilogue.

use ocellus_formats::Dtype;
use ocellus_gpu::Tuning;
use ocellus_plan::*;

const WIDTH: u32 = 256;
const SLOTS: u32 = 300;
const HEADS: Heads = Heads { query: 4, kv: 2, size: 64 };

/// It has a program of each form, and takes pictures. It is never run as it is, so most operations share one buffer.
pub fn plan() -> Plan {
    let mut plan = Plan::new(Tuning::HARDWARE.capacities(128 << 20));
    plan.takes_pictures = true;
    for form in [Form::Rows, Form::Step, Form::Batch(2)] {
        let is_batch = form == Form::Batch(2);
        let mut program = Program::new(form);
        let buffer = plan.rows("any", SLOTS, 2 * WIDTH);
        let cache = plan.kv_cache(Role::Cache, HEADS, SLOTS);
        let attention = Attention { heads: HEADS, queries: buffer, cache };
        let rms = Norm { gain: buffer, bias: None, epsilon: 1e-5 };

        let epilogues = [
            Epilogue::Qkv { attention, rotations: Some(buffer) },
            Epilogue::Gated(Activation::Silu, buffer),
            Epilogue::Write(Activation::GeluTanh, buffer),
            Epilogue::add(buffer),
            Epilogue::Add { stream: buffer, gain: Some(buffer) },
            Epilogue::Qkv { attention, rotations: None },
            Epilogue::Write(Activation::Gelu, buffer),
            Epilogue::Write(Activation::QuickGelu, buffer),
            Epilogue::Values(HEADS, cache),
        ];
        // A batch reads weights as a step does, so one type of each kind will do.
        let dtypes: &[Dtype] = if is_batch { &[Dtype::Q4_0, Dtype::F16] } else { &Dtype::ALL };
        for (turn, (&dtype, epilogue)) in dtypes.iter().zip(epilogues.into_iter().cycle()).enumerate() {
            let outputs = if matches!(epilogue, Epilogue::Values(..)) { HEADS.kv_width() } else { 2 * WIDTH };
            let linear =
                Linear { matrix: plan.matrix("any", dtype, outputs, WIDTH), bias: (turn % 2 == 0).then_some(buffer) };
            match turn % 3 {
                0 => program.linear(buffer, &linear, epilogue),
                _ => program.norm_linear(buffer, NormFirst { norm: rms, scratch: buffer }, &linear, epilogue),
            }
            if turn % 5 == 0 {
                program.embed(&linear.matrix, buffer, buffer);
                program.add_embedding(&linear.matrix, buffer, Some(buffer), buffer);
                program.add_shares(&linear.matrix, buffer, buffer, buffer);
            }
        }
        program.add(WIDTH, buffer, buffer);
        program.norm(&Norm { bias: Some(buffer), ..rms }, 4096, buffer, buffer);
        program.norm_queries(&rms, HEADS, buffer, buffer);
        program.norm_keys(&rms, HEADS, buffer, cache);
        let attention = Attention { heads: HEADS, queries: buffer, cache };
        program.record(Op::PrepareHeads(PrepareHeads {
            input: buffer,
            input_width: 3 * WIDTH,
            query_gain: buffer,
            key_gain: (form == Form::Rows).then_some(buffer),
            query_factor: 2.0,
            normalizes_values: true,
            epsilon: 1e-6,
            attention,
            rotations: Some(buffer),
        }));
        program.record(Op::Normalize(Normalize { accumulate: true, ..Normalize::rows(rms, WIDTH, buffer, buffer) }));
        program.map_in_place(WIDTH, buffer, Function::Clamp([buffer; 2]));
        for function in [Function::Cap(30.0), Function::Gain(buffer), Function::Times(2.0)] {
            program.map_in_place(WIDTH, buffer, function);
        }
        let (terms, other) = (Columns::of(buffer, 4 * WIDTH), plan.rows("means", 8, WIDTH));
        program.map(WIDTH, terms, Function::Mean(4), Combine::Replace, Columns::of(other, WIDTH));
        record_recurrent(&mut program, buffer);
        let ring = KvCache { capacity: 256, ..cache };
        let attention_in_ring = Attention { heads: Heads { size: 256, ..HEADS }, queries: buffer, cache: ring };
        program.record(Op::Attend(Attend { attention: attention_in_ring, window: Some(50), output: buffer }));
        if !is_batch {
            let sampler = plan.sampler(1000);
            for draw in Draw::ALL {
                program.record(Op::Sample(Sample { sampler, draw, logits: buffer, vocabulary: 1000, ids: buffer }));
            }
        }

        let sizes: &[u32] = match form {
            Form::Rows => &[128, 64, 72, 16, 8, 512],
            Form::Step => &[128, 64],
            Form::Batch(_) => &[64],
        };
        for &size in sizes {
            program.attend(Attention { heads: Heads { size, ..HEADS }, ..attention }, buffer);
        }
        plan.program(program);
    }
    plan
}

fn record_recurrent(program: &mut Program, any: BufferId) {
    let (input, gates, activation) = (Columns::of(any, 3 * WIDTH), Some([WIDTH, 2 * WIDTH]), Activation::Silu);
    program.record(Op::Convolve(Convolve {
        width: WIDTH,
        taps: 4,
        input,
        gates,
        weights: any,
        activation,
        history: any,
        output: any,
    }));
    for take_turns in [false, true] {
        let heads = DeltaHeads { keys: 1, values: 2, key_size: 64, value_size: 32, take_turns };
        program.record(Op::DeltaRule(DeltaRule {
            heads,
            input: any,
            gates: any,
            fade_bias: any,
            fade_rates: any,
            state: any,
            output: any,
        }));
    }
}
