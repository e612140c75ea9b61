//! How the tower is told where a patch lies, and the decoder where a token does.

use ocellus_plan::{BufferId, Patches, Size, Window};

use crate::Result;
use crate::model::{Builder, Item, PicturePlan, PlacedPicture, Rope, Tower};

/// The row and the column of each patch in a part of a picture, in the order of the stream.
fn places_in(
    patches: &Patches,
    Window { origin: [left, top], size }: Window,
) -> impl Iterator<Item = [u32; 2]> + use<> {
    let order = Patches { grid: size, ..*patches }.order();
    order.into_iter().map(move |patch| [top + patch / size.width, left + patch % size.width])
}

/// The rotary angles for the patches of these parts. The first half of a head's pairs turns with a patch's row, and
/// the second with its column.
pub(super) fn angles(patches: &Patches, parts: &[Window], head_size: u32) -> Vec<u32> {
    Rope::of_patches(parts.iter().flat_map(|&part| places_in(patches, part)), 10_000.0, head_size)
}

/// A square table of positions, which is stretched over a picture so that their corners meet.
pub(super) struct PositionTable {
    side: u32,
    /// For each of the four entries around a patch, the buffers of their ids and of their shares.
    corners: [[BufferId; 2]; 4],
}

impl PositionTable {
    /// Has the tower add the table `name` to its stream.
    pub fn add(builder: &mut Builder<'_>, tower: &Tower, name: &str, side: u32) -> Result<Self> {
        let table = builder.table(name, side * side, 1, tower.spec.width)?;
        let corners = [(); 4].map(|()| {
            let [ids, shares] = ["table ids", "table shares"].map(|label| builder.plan.rows(label, tower.rows, 1));
            tower.record(builder).add_shares(&table, ids, shares, tower.scratch.stream);
            [ids, shares]
        });
        Ok(Self { side, corners })
    }

    /// Writes the ids and the shares for a part of a picture.
    pub fn write(&self, plan: &mut PicturePlan, patches: Patches, part: Window) {
        let side = self.side;
        for (corner, [ids, shares]) in (0..).zip(self.corners) {
            let entries = move || {
                places_in(&patches, part).map(move |[row, column]| {
                    let (row, row_share) = neighbour(row, patches.grid.height, side, corner / 2 == 1);
                    let (column, column_share) = neighbour(column, patches.grid.width, side, corner % 2 == 1);
                    (row * side + column, row_share * column_share)
                })
            };
            plan.write(ids, move || entries().map(|(id, _)| id).collect());
            plan.write(shares, move || entries().map(|(_, share)| share.to_bits()).collect());
        }
    }
}

/// One of the two entries around the patch at `place` of `count`, along a side of the table, and its share.
fn neighbour(place: u32, count: u32, side: u32, is_later: bool) -> (u32, f32) {
    let at = f64::from(place) * f64::from(side - 1) / f64::from((count - 1).max(1));
    let (earlier, rest) = (at as u32, at.fract() as f32);
    if is_later { ((earlier + 1).min(side - 1), rest) } else { (earlier, 1.0 - rest) }
}

/// A picture takes one moment, in which its tokens have a row and a column. Pictures with no text between them are
/// moments of one clip. Text resumes after the greatest of all those numbers.
///
/// A tower with windows of `window_side` tokens gives its rows window by window.
pub(super) fn in_prompt(items: &mut [Item], pictures: &[PlacedPicture<'_>], window_side: Option<u32>) {
    Item::fill_with_pictures(items, pictures);
    let (mut next, mut after_text) = (0_u32, 0);
    for item in items {
        let in_picture = item.picture_row.as_mut().and_then(|at| Some((pictures[at.picture].plan.grid?, at)));
        let Some((grid, at)) = in_picture else {
            item.position = [next; 3];
            next += 1;
            after_text = next;
            continue;
        };
        let (row, column) = (at.row / grid.width, at.row % grid.width);
        item.position = [pictures[at.picture].plan.time, row, column].map(|offset| (after_text + offset).min(1 << 30));
        next = item.position.into_iter().fold(next, |next, position| next.max(position + 1));
        if let Some(side) = window_side {
            at.row = place_among_windows(row, column, grid, side);
        }
    }
}

fn place_among_windows(row: u32, column: u32, grid: Size, side: u32) -> u32 {
    let (top, left) = (row / side * side, column / side * side);
    let (height, width) = (side.min(grid.height - top), side.min(grid.width - left));
    top * grid.width + left * height + (row - top) * width + (column - left)
}
