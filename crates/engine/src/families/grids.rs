//! The rules by which several families choose a picture's grid of tiles or of tokens.

use ocellus_plan::Size;

pub(super) const MAX_TILES: u32 = 64;

/// The grid nearest in shape. Of equals, a larger one wins if the picture would fill over half of it.
pub(super) fn closest_grid(source: Size, tile: Size, least: u32, most: u32) -> Size {
    let ratio = |size: Size| f64::from(size.width) / f64::from(size.height);
    let distance = |grid: Size| (ratio(source) - ratio(grid)).abs();
    let grids = (least..=most).flat_map(|count| {
        (1..=count).filter(move |width| count % width == 0).map(move |width| Size { width, height: count / width })
    });
    let closest = grids.reduce(|best, grid| {
        let fills = 2 * source.area() > tile.area() * grid.area();
        if distance(grid) < distance(best) || (distance(grid) == distance(best) && fills) { grid } else { best }
    });
    closest.unwrap_or(Size::square(1))
}

/// The picture's size in tokens of `unit` pixels a side. It is the `rounded` width and height if those have between
/// `least` and `most` pixels, and else scaled to that.
pub(super) fn scaled_grid(source: Size, rounded: [f64; 2], unit: u32, [least, most]: [f64; 2]) -> Size {
    let (unit, area) = (f64::from(unit), source.area() as f64);
    let sides = |rule: &dyn Fn(f64) -> f64| [source.width, source.height].map(|side| rule(side.into()));
    let [width, height] = match rounded[0] * rounded[1] * unit * unit {
        pixels if pixels > most => sides(&|side| (side / (area / most).sqrt() / unit).floor()),
        pixels if pixels < least => sides(&|side| (side * (least / area).sqrt() / unit).ceil()),
        _ => rounded,
    };
    // Qwen's reference refuses very thin pictures. Here a side keeps one token.
    Size { width: (width as u32).max(1), height: (height as u32).max(1) }
}

/// `grid` if it has at most `room` tokens, and else the largest of the source's shape that has.
pub(super) fn within(grid: Size, source: Size, unit: u32, room: u32) -> Size {
    if grid.area() <= room.into() {
        return grid;
    }
    let scale = (f64::from(room) * f64::from(unit).powi(2) / source.area() as f64).sqrt();
    let [width, height] = [source.width, source.height].map(|side| (f64::from(side) * scale / f64::from(unit)) as u32);
    // A thin picture's short side keeps one token, and the other what fits.
    let short = width.min(height).max(1);
    let long = width.max(height).clamp(1, room / short);
    if source.width >= source.height {
        Size { width: long, height: short }
    } else {
        Size { width: short, height: long }
    }
}
