// Many input rows times a matrix, for prefill and vision. A thread keeps THREAD_ROWS rows of
// THREAD_QUADS quads in registers; a workgroup is QUAD_THREADS threads across and ROW_THREADS down.
// One of the tiles_ files supplies `products`, which sums them.
#include linear/common

const THREADS = QUAD_THREADS * ROW_THREADS;
const GROUP_QUADS = QUAD_THREADS * THREAD_QUADS;
const GROUP_ROWS = ROW_THREADS * THREAD_ROWS;

alias Sums = array<array<vec4f, THREAD_QUADS>, THREAD_ROWS>;

// Where a thread's outputs lie.
struct Place {
    thread: u32,
    // The workgroup's first quad and row.
    group_quad: u32,
    group_row: u32,
    // The thread's place in the workgroup. Its quads are QUAD_THREADS apart, and its rows are adjacent.
    across: u32,
    down: u32,
}

fn first_row_of(place: Place) -> u32 {
    return place.group_row + place.down * THREAD_ROWS;
}

#include linear/tiles_$TILES

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) piece: vec3u, @builtin(local_invocation_index) thread: u32) {
    let group = spans.first_group + piece.xy;
    // Spelled out for one thread down, so that the compiler knows that rows are uniform.
    let down = select(thread / QUAD_THREADS, 0u, ROW_THREADS == 1u);
    let place = Place(thread, group.x * GROUP_QUADS, group.y * GROUP_ROWS, thread % QUAD_THREADS, down);
    let first_quad = place.group_quad + place.across;
    let first_row = first_row_of(place);

#if STAGED
    // On a GPU, an array leaves the registers once it has an index that is not a constant.
    let sums = products(place);
#for m in THREAD_ROWS
#for q in THREAD_QUADS
    if first_row + $m < spans.rows && first_quad + $q * QUAD_THREADS < QUADS {
        finish(first_row + $m, first_quad + $q * QUAD_THREADS, sums[$m][$q]);
    }
#endfor
#endfor
#else
    // A CPU's compiler is slow on many copies of `finish`. The loop's bound is not a constant, so it stays a loop.
    var sums = products(place);
    for (var at = 0u; at < min(THREAD_ROWS, spans.rows) * THREAD_QUADS; at++) {
        let row = first_row + at / THREAD_QUADS;
        let quad = first_quad + at % THREAD_QUADS * QUAD_THREADS;
        if row < spans.rows && quad < QUADS {
            finish(row, quad, sums[at / THREAD_QUADS][at % THREAD_QUADS]);
        }
    }
#endif
}
