//! Random weights in every format, laid out by the description in `shaders/common/weights.wgsl`.

use fastrand::Rng;
use half::{bf16, f16};
use ocellus_gpu::Format::{self, *};

/// A quad of rows: each row's packets, the side records, and each row's values. Rows from `real_rows` on and
/// weights from `width` on are zero. With `exact`, f16 holds each value of the formats with one plain scale.
pub fn quad(
    random: &mut Rng,
    format: Format,
    [real_rows, width]: [usize; 2],
    exact: bool,
) -> (Vec<u8>, Vec<u8>, [Vec<f32>; 4]) {
    let bits = format.bits().min(8) as i32;
    let (limit, nested, extra) = (1 << (bits - 1), matches!(format, Q4K | Q5K | Q6K), bits % 4);
    let (mut packets, mut side, mut values) = ([const { Vec::new() }; 4], Vec::new(), [const { Vec::new() }; 4]);
    let halves = |random: &mut Rng, side: &mut Vec<u8>, size: f32| -> [f32; 4] {
        std::array::from_fn(|row| {
            let value = if exact { [0.5, -0.25, 0.125][random.usize(..3)] } else { random.f32() - 0.5 };
            let value = f16::from_f32(if row < real_rows { value * size } else { 0.0 });
            side.extend(value.to_le_bytes());
            value.to_f32()
        })
    };
    let mut factors = [[0.0; 4]; 2];
    for block in 0..width.div_ceil(32) {
        // For each row, the scales of the two halves, and the weight of the lowest level if it is stored.
        let mut scales: [([f32; 2], Option<f32>); 4] = Default::default();
        if nested {
            if block % 8 == 0 {
                factors[0] = halves(random, &mut side, 1.0 / 64.0 / limit as f32);
                factors[1] = if format == Q6K { factors[0] } else { halves(random, &mut side, 1.0 / 64.0) };
            }
            let bytes = [(); 8].map(|()| if format == Q6K { random.i8(..) } else { random.i8(0..64) });
            side.extend(bytes.map(i8::cast_unsigned));
            for (row, scales) in scales.iter_mut().enumerate() {
                let [first, second] = [0, 1].map(|part| factors[part][row] * f32::from(bytes[4 * part + row]));
                *scales = if format == Q6K { ([first, second], None) } else { ([first; 2], Some(-second)) };
            }
        } else {
            let scale = halves(random, &mut side, 1.0 / limit as f32);
            let least = matches!(format, Q4Min | Q5Min).then(|| halves(random, &mut side, 1.0));
            scales = std::array::from_fn(|row| ([scale[row]; 2], least.map(|least| least[row])));
        }
        for (row, (scale, least)) in scales.into_iter().enumerate() {
            let levels: Vec<i32> = (32 * block..32 * block + 32)
                .map(|at| if at < width { random.i32(-limit..limit) } else { 0 })
                .collect();
            let weight = |at: usize| {
                least.map_or(scale[at / 16] * levels[at] as f32, |least| least + scale[0] * (levels[at] + limit) as f32)
            };
            let mut weights: Vec<f32> = (0..32).map(weight).collect();
            match format {
                Q8 => packets[row].extend(levels.iter().map(|&level| level as u8)),
                F32 => packets[row].extend(weights.iter().flat_map(|weight| weight.to_le_bytes())),
                F16 | Bf16 => {
                    for weight in &mut weights {
                        let (short, brain) = (f16::from_f32(*weight), bf16::from_f32(*weight));
                        packets[row].extend(if format == F16 { short.to_le_bytes() } else { brain.to_le_bytes() });
                        *weight = if format == F16 { short.to_f32() } else { brain.to_f32() };
                    }
                }
                _ => {
                    packets[row]
                        .extend(levels.chunks(2).map(|pair| (pair[0] >> extra & 15 | pair[1] >> extra << 4) as u8));
                    let low =
                        levels.iter().rev().fold(0, |all, level| all << extra | (level & ((1 << extra) - 1)) as u64);
                    side.extend(&low.to_le_bytes()[..4 * extra as usize]);
                }
            }
            values[row].extend(weights);
        }
    }
    if format.bits() > 8 {
        side.clear();
    }
    values.iter_mut().for_each(|row| row.truncate(width));
    (packets.concat(), side, values)
}
