//! Programs that use every operation, weight format, store and mask.

use ocellus_gpu::*;

const WIDTH: u32 = 256;
const SLOTS: u32 = 300;
const HEADS: Heads = Heads { query: 4, kv: 2, size: 64 };

/// A program for many rows and one for a single row. Their buffers are only declared.
pub fn programs(tuning: Tuning) -> [Program; 2] {
    [false, true].map(|one_row| {
        let start = if one_row { Program::for_one_row } else { Program::for_rows };
        let mut plan = Plan::new(128 << 20);
        let mut program = start(tuning, plan.span());
        let buffer = plan.rows("any", SLOTS, 2 * WIDTH);
        let cache = plan.kv_cache(Role::Cache, HEADS, SLOTS);
        let attention = Attention { heads: HEADS, mask: Mask::Causal, queries: buffer, cache };
        let rms = Norm { gain: buffer, bias: None, epsilon: 1e-5 };

        let stores = [
            Epilogue::Qkv { attention, rotations: Some(buffer) },
            Epilogue::Gated(Activation::Silu, buffer),
            Epilogue::Write(Activation::GeluTanh, buffer),
            Epilogue::Add(buffer),
            Epilogue::AddScaled(buffer, buffer),
            Epilogue::Qkv { attention, rotations: None },
            Epilogue::Write(Activation::Gelu, buffer),
            Epilogue::Write(Activation::QuickGelu, buffer),
            Epilogue::Values(HEADS, cache),
        ];
        for (turn, (format, store)) in Format::ALL.into_iter().zip(stores.into_iter().cycle()).enumerate() {
            let outputs = if matches!(store, Epilogue::Values(..)) { HEADS.kv_width() } else { 2 * WIDTH };
            let linear =
                Linear { matrix: plan.matrix("any", format, outputs, WIDTH), bias: (turn % 2 == 0).then_some(buffer) };
            match turn % 3 {
                0 => program.linear(buffer, &linear, store),
                _ => program.norm_linear(buffer, &rms, buffer, &linear, store),
            }
            if turn % 5 == 0 {
                program.embed(&linear.matrix, buffer, buffer);
                program.add_embedding(&linear.matrix, buffer, Some(buffer), buffer);
            }
        }
        program.add(WIDTH, buffer, buffer);
        program.norm(&Norm { bias: Some(buffer), ..rms }, 4096, buffer, buffer);
        program.norm_queries(&rms, HEADS, buffer, buffer);
        program.norm_keys(&rms, HEADS, buffer, cache);
        let sampler = plan.sampler(tuning, 1000);
        Draw::ALL.into_iter().for_each(|draw| program.sample(&sampler, draw, buffer, 1000, buffer));

        let masks = [Mask::Causal, Mask::Cross, Mask::Padded, Mask::Tiles(68), Mask::Runs, Mask::CrossRuns(9)];
        let count = if one_row { 2 } else { masks.len() };
        for (mask, size) in masks.into_iter().zip([128, 64, 72, 16, 8, 8]).take(count) {
            program.attend(&Attention { mask, heads: Heads { size, ..HEADS }, ..attention }, buffer, buffer);
        }
        program
    })
}
