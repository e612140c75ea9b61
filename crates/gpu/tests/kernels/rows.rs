//! The kernels that treat each row by itself: norm and embedding.

use ocellus_gpu::*;

use crate::case::{Case, SENTINEL, normalize, widen};

gpu_test! { fn norms_match(gpu) {
    for tuning in Tuning::ALL {
        for (seed, (centred, scale, shift)) in (0..).zip([(false, 1.0, 0.0), (true, 1.0, 0.0), (false, 800.0, 0.0), (true, 20.0, 800.0)]) {
            let mut case = Case::new(tuning, false, seed);
            let (rows, width) = (case.random.u32(1..70), 4 * case.random.u32(1..300));
            let values: Vec<f32> = case.values(rows * width).iter().map(|x| x * scale + shift).collect();
            let (gain, bias) = (case.values(width), centred.then(|| case.values(width)));
            let expected: Vec<f64> =
                values.chunks(width as usize).flat_map(|row| normalize(row, &gain, bias.as_deref(), 0.01)).collect();

            let norm = Norm { gain: case.input(&gain), bias: bias.map(|bias| case.input(&bias)), epsilon: 0.01 };
            let (input, output) = (case.input(&values), case.blank(rows * width));
            case.program.norm(&norm, width, input, output);
            case.run(gpu, Span { rows, position: 0 }).await.expect(output, &expected, tuning.name).await;
        }
    }
}}

gpu_test! { fn embedding_copies_rows_from_every_segment_and_skips_other_ids(gpu) {
    for tuning in Tuning::ALL {
        for (seed, format) in (0..).zip(Format::ALL) {
            let mut case = Case::with_binding_limit(tuning, false, seed, 8_000 << seed);
            let (vocabulary, width) = (case.random.u32(40..60), 4 * case.random.u32(100..290));
            let (table, values) = case.matrix(format, vocabulary, width);
            assert!(table.segments.len() > 1 || format == Format::F32);
            let mut ids: Vec<u32> = (0..vocabulary).chain([vocabulary, u32::MAX]).collect();
            case.random.shuffle(&mut ids);
            let untouched = vec![f32::from_bits(SENTINEL); width as usize];
            let expected: Vec<f64> = ids.iter().flat_map(|&id| widen(values.get(id as usize).unwrap_or(&untouched))).collect();

            let (input, output) = (case.input(&ids), case.blank(expected.len() as u32));
            case.program.embed(&table, input, output);
            let span = Span { rows: ids.len() as u32, position: 0 };
            case.run(gpu, span).await.expect(output, &expected, &format!("{} {format:?}", tuning.name)).await;
        }
    }
}}
