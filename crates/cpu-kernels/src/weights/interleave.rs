//! From the packed layout, which the cache holds, to panels.

use core::ops::Range;

use super::{BLOCK, PANEL, Weights, pieces};
use crate::Region;

/// Puts packed rows in their place in a matrix. A tile is a panel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Interleave {
    /// The matrix.
    pub weights: Weights,
    /// The first of the rows, a multiple of 4.
    pub first_row: usize,
    /// How many there are, a multiple of 4.
    pub rows: usize,
    /// Their packets.
    pub packets: Region<u32>,
    /// Their side records.
    pub side: Region<u32>,
}

/// Moves each of the lowest four fields of so many bits to a byte of its own.
#[inline(always)]
fn spread(fields: u32, bits: usize) -> u32 {
    let mask = (1 << bits) - 1;
    (0..4).fold(0, |quad, at| quad | (fields >> (at * bits) & mask) << (8 * at))
}

/// One row's block, from its packets and the low bits of its levels.
#[inline(always)]
fn write_levels<const BITS: usize>(levels: &mut [u32], row: usize, packets: &[u32], low_bits: &[u32]) {
    let extra = BITS % 4;
    let mut words = [0; 8];
    for quad in 0..8 {
        words[quad] = if BITS == 8 {
            packets[quad] ^ 0x8080_8080
        } else {
            let high = spread(packets[quad / 2] >> (quad % 2 * 16), 4) ^ 0x0808_0808;
            let at = 4 * quad * extra;
            if extra == 0 { high } else { high << extra | spread(low_bits[at / 32] >> (at % 32), extra) }
        };
    }
    for piece in const { pieces(BITS) } {
        words[piece.word] |= (words[piece.quad] & piece.word_mask()) << piece.shift;
    }
    for at in 0..BITS {
        levels[at * PANEL + row] = words[at];
    }
}

fn write_floats<T: bytemuck::Pod>(levels: &mut [u32], row: usize, packets: &[u32]) {
    let levels: &mut [T] = bytemuck::cast_slice_mut(levels);
    for (input, &value) in bytemuck::cast_slice(packets)[..BLOCK].iter().enumerate() {
        levels[input * PANEL + row] = value;
    }
}

/// Copies fields of so many words, each of which has an entry for four rows, to the fields of a panel.
fn write_fields(to: &mut [u32], first_row: usize, from: &[u32], field_words: usize) {
    for (at, &word) in from.iter().enumerate() {
        to[(at / field_words * 4 + first_row / 4) * field_words + at % field_words] = word;
    }
}

impl Interleave {
    pub(crate) fn tiles(&self) -> usize {
        (self.first_row + self.rows).div_ceil(PANEL) - self.first_row / PANEL
    }

    pub(crate) fn run(&self, tiles: Range<usize>) {
        let panel_words = self.weights.panel_words();
        for tile in tiles {
            let index = self.first_row / PANEL + tile;
            // SAFETY: The tile is this panel.
            let panel = unsafe { self.weights.words.write(index * panel_words, panel_words) };
            let rows = self.first_row.max(index * PANEL)..(self.first_row + self.rows).min((index + 1) * PANEL);
            rows.step_by(4).for_each(|row| self.four_rows(panel, row));
        }
    }

    fn four_rows(&self, panel: &mut [u32], first_row: usize) {
        let format = self.weights.format;
        let blocks = self.weights.blocks();
        let packet_words = format.bits / 4 * 4;
        let extra = format.bits % 4;
        let side_words = self.side.len() / (self.rows / 4);
        let mut side = self.side.read((first_row - self.first_row) / 4 * side_words, side_words);
        let mut take = |words| side.split_off(..words).expect("side records are whole");
        let packets =
            self.packets.read((first_row - self.first_row) * blocks * packet_words, 4 * blocks * packet_words);
        let first_row = first_row % PANEL;

        for block in 0..blocks {
            let (record_start, block_start) = self.weights.offsets(block);
            if block & (format.record_blocks - 1) == 0 {
                write_fields(&mut panel[record_start..], first_row, take(format.header_words), 2);
            }
            let (scales, levels) = panel[block_start..].split_at_mut(4 * format.scale_words);
            match format.header_words {
                0 => write_fields(scales, first_row, take(format.scale_words), 2),
                _ => write_fields(scales, first_row, take(format.scale_words), 1),
            }
            for own in 0..4 {
                let row = first_row + own;
                let packets = &packets[(own * blocks + block) * packet_words..];
                let low_bits = take(extra);
                match format.bits {
                    4 => write_levels::<4>(levels, row, packets, low_bits),
                    5 => write_levels::<5>(levels, row, packets, low_bits),
                    6 => write_levels::<6>(levels, row, packets, low_bits),
                    8 => write_levels::<8>(levels, row, packets, low_bits),
                    16 => write_floats::<u16>(levels, row, packets),
                    _ => write_floats::<u32>(levels, row, packets),
                }
            }
        }
    }
}
