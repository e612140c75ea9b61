//! The kernels that treat each row by itself: norm, embedding, addition and noise.

use ocellus_gpu::*;

use crate::case::{Case, SENTINEL, expect_cached, normalize, widen};

gpu_test! { fn norms_match(gpu) {
    for tuning in Tuning::ALL {
        for (seed, (centred, scale, shift)) in (0..).zip([(false, 1.0, 0.0), (true, 1.0, 0.0), (false, 800.0, 0.0), (true, 20.0, 800.0)]) {
            let mut case = Case::new(tuning, false, seed);
            let (rows, width) = (case.random.u32(1..70), 4 * case.random.u32(1..300) + 4096 * (seed as u32 % 2));
            let values: Vec<f32> = case.values(rows * width).iter().map(|x| x * scale + shift).collect();
            let (gain, bias) = (case.values(width), centred.then(|| case.values(width)));
            let expected: Vec<f64> =
                values.chunks(width as usize).flat_map(|row| normalize(row, &gain, bias.as_deref(), 0.01)).collect();

            let norm = Norm { gain: case.input(&gain), bias: bias.map(|bias| case.input(&bias)), epsilon: 0.01 };
            let (input, output) = (case.input(&values), case.blank(rows * width));
            case.program.norm(&norm, width, input, output);
            case.run(gpu, Span::new(rows, 0)).await.expect(output, &expected, tuning.name).await;
        }
    }
}}

gpu_test! { fn embedding_copies_rows_from_every_segment_and_skips_other_ids(gpu) {
    for tuning in Tuning::ALL {
        for (seed, format) in (0..).zip(Format::ALL) {
            let mut case = Case::with_binding_limit(tuning, false, seed, if seed < 5 { 8_000 << seed } else { 8_000 });
            let (vocabulary, width) = (case.random.u32(40..60), 4 * case.random.u32(100..290));
            let width = if Format::ALL[7..].contains(&format) { width.next_multiple_of(256) } else { width };
            let (table, values) = case.matrix(format, vocabulary, width);
            assert!(table.segments.len() > 1 || format == Format::F32);
            let mut ids: Vec<u32> = (0..vocabulary).chain([vocabulary, u32::MAX]).collect();
            case.random.shuffle(&mut ids);
            let untouched = vec![f32::from_bits(SENTINEL); width as usize];
            let expected: Vec<f64> = ids.iter().flat_map(|&id| widen(values.get(id as usize).unwrap_or(&untouched))).collect();

            let (input, output) = (case.input(&ids), case.blank(expected.len() as u32));
            case.program.embed(&table, input, output);
            let span = Span::new(ids.len() as u32, 0);
            case.run(gpu, span).await.expect(output, &expected, &format!("{} {format:?}", tuning.name)).await;
        }
    }
}}

gpu_test! { fn each_gguf_type_is_repacked_to_the_values_of_the_gguf_package(gpu) {
    use Format::*;
    let file = include_bytes!("../../../../tests/fixtures/gguf/types.gguf");
    let tensors = ocellus_formats::gguf::parse_header(file, None).unwrap().tensors;
    let bytes = |name: &str| &file[tensors[name].bytes.start as usize..tensors[name].bytes.end as usize];
    let names = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4_K Q5_K Q6_K".split(' ');
    for (name, format) in names.zip([F32, F16, Bf16, Q4, Q4Min, Q5, Q5Min, Q8, Q4K, Q5K, Q6K]) {
        let (mut case, dtype) = (Case::new(Tuning::HARDWARE, false, 0), tensors[name].dtype.clone().unwrap());
        let mut packer = ocellus_formats::Packer::new(dtype, 512);
        bytes(name).chunks(dtype.bytes(512) as usize).for_each(|row| packer.push(dtype, row));
        let table = case.packed(format, 5, 512, packer.finish());
        let (input, output) = (case.input(&[0, 1, 2, 3, 4]), case.blank(5 * 512));
        case.program.embed(&table, input, output);
        let expected = widen(&bytemuck::pod_collect_to_vec(bytes(&format!("{name} values"))));
        case.run(gpu, Span::new(5, 0)).await.expect(output, &expected, name).await;
    }
}}

gpu_test! { fn heads_are_normalized_one_by_one(gpu) {
    for tuning in Tuning::ALL {
        let (mut case, heads, rows) = (Case::new(tuning, false, 8), Heads { query: 3, kv: 3, size: 40 }, 37);
        let (values, gain) = (case.values(rows * 120), case.values(40));
        let expected: Vec<f64> = values.chunks(40).flat_map(|head| normalize(head, &gain, None, 0.01)).collect();
        let (norm, input) = (Norm { gain: case.input(&gain), bias: None, epsilon: 0.01 }, case.input(&values));
        let (queries, keys) = (case.blank(rows * 120), case.blank(50 * 60));
        case.program.norm_queries(&norm, heads, input, queries);
        case.program.norm_keys(&norm, heads, input, KvCache { keys, values: keys, capacity: 50 });
        let outcome = case.run(gpu, Span::new(rows, 4)).await;
        outcome.expect(queries, &expected, tuning.name).await;
        expect_cached(&outcome, keys, 40, [4, 50], &expected.chunks(120).map(<[f64]>::to_vec).collect::<Vec<_>>()).await;
    }
}}

gpu_test! { fn rows_and_scaled_embeddings_are_added(gpu) {
    for tuning in Tuning::ALL {
        let (mut case, width, ids) = (Case::new(tuning, false, 9), 1028, [2, u32::MAX, 0, 2, 4]);
        let (table, entries) = case.matrix(Format::Bf16, 5, width);
        let (before, other, gain) = (case.values(5 * width), case.values(5 * width), case.values(width));
        let expected: Vec<f64> = (0..5 * width as usize).map(|at| {
            let (row, column) = (at / width as usize, at % width as usize);
            let entry = entries.get(ids[row] as usize).map_or(0.0, |entry| entry[column]);
            f64::from(before[at] + other[at] + entry * (1.0 + gain[column]))
        }).collect();
        let (output, other, gain, ids) = (case.output(&before), case.input(&other), case.input(&gain), case.input(&ids));
        case.program.add(width, other, output);
        case.program.add_embedding(&table, ids, None, output);
        case.program.add_embedding(&table, ids, Some(gain), output);
        case.run(gpu, Span::new(5, 0)).await.expect(output, &expected, tuning.name).await;
    }
}}

gpu_test! { fn random_weights_have_the_promised_size_in_every_format_that_a_load_quantizes_to(gpu) {
    for format in Format::ALL.into_iter().take(7) {
        let mut case = Case::new(gpu.tuning(), false, 10);
        let table = case.plan.matrix("noise", format, 300, 1024);
        let (ids, output, vector) = (case.input(&[0, 299]), case.blank(2048), case.plan.rows("vector", 1, 400));
        case.program.embed(&table, ids, output);
        let outcome = case.run(gpu, Span::new(2, 0)).await;
        table.segments[0].randomize(gpu, &outcome.memory).unwrap();
        outcome.memory.randomize(gpu, vector).unwrap();
        outcome.runnable.in_parts(gpu, Span::new(2, 0)).for_each(Commands::send);

        let weights: Vec<f32> = outcome.read(output, 2048).await;
        let norm = weights.iter().map(|weight| weight * weight / 2.0).sum::<f32>().sqrt();
        assert!((0.4..2.0).contains(&norm) && weights.iter().sum::<f32>().abs() < 8.0, "{format:?}: {norm}");
        let values: Vec<f32> = gpu.download(&outcome.memory[vector]).await.unwrap();
        assert!(values.iter().all(|value| (0.5..1.0).contains(&value.abs())) && values[0] != values[1]);
    }
}}
