// Attention for many rows, on a GPU. TILE keys and their values at a time pass through workgroup
// memory, still as halves. With the largest heads, keys and values TAKE_TURNS in one tile of 8.
//
// A team of LANES adjacent threads takes THREAD_ROWS rows. Each lane holds every LANES-th pair of
// dimensions of all those rows, LANE_PAIRS in all, so a key that it reads serves every row.
//
// Each lane also runs the softmax of one row, its own. It numbers the team's rows so that its own is 0:
// what it calls row m is the team's row m ^ (lane % THREAD_ROWS). Lanes l and l ^ m then hold each
// other's own row at the same constant index m, and can swap values without selecting among registers.
#include attention/rows

@bind var<storage> queries: array<vec2f>;
@bind var<storage> keys: array<u32>;
@bind var<storage> values: array<u32>;
@bind var<storage, read_write> output: array<vec2f>;

const THREADS = LANES * ROW_THREADS;
const PAIRS = HEAD_SIZE / 2u;

alias RowScores = array<mat2x4f, THREAD_ROWS>;
alias RowWeights = array<Weights, THREAD_ROWS>;

#include attention/team_$TEAM

// Where the same pair of dimensions lies for four adjacent keys. Those four words are an entry.
fn entry_places(share: Share, key: u32, pair: u32) -> vec4u {
    return vec4u(key_place(share, key), key_place(share, key + 1u), key_place(share, key + 2u), key_place(share, key + 3u)) * PAIRS + pair;
}

// Entries, indexed [eight keys][four of them][pair of the lane][lane].
alias Tile = array<array<array<array<vec4u, LANES>, LANE_PAIRS>, 2>, TILE / 8u>;
var<workgroup> key_tile: Tile;
#if !TAKE_TURNS
var<workgroup> value_tile: Tile;
#endif

fn stage(share: Share, thread: u32, first_key: u32, with_keys: bool, with_values: bool) {
    // A bound that is not a constant keeps the loop from being unrolled, which would take more registers.
    let count = (min(TILE, share.keys - first_key) + 7u) / 8u * 2u * PAIRS;
    for (var index = thread; index < count; index += THREADS) {
        let four = index / PAIRS;
        let pair = index % PAIRS;
        let at = entry_places(share, first_key + 4u * four, pair);
        if with_keys {
            key_tile[four / 2u][four % 2u][pair / LANES][pair % LANES] = vec4u(keys[at.x], keys[at.y], keys[at.z], keys[at.w]);
        }
        if with_values {
            $VALUE_TILE[four / 2u][four % 2u][pair / LANES][pair % LANES] = vec4u(values[at.x], values[at.y], values[at.z], values[at.w]);
        }
    }
}

// Column d holds dimension d of the pair, for each of the four keys.
fn unpack_pairs(entry: vec4u) -> mat2x4f {
    let a = unpack2x16float(entry.x);
    let b = unpack2x16float(entry.y);
    let c = unpack2x16float(entry.z);
    let d = unpack2x16float(entry.w);
    return mat2x4f(vec4f(a.x, b.x, c.x, d.x), vec4f(a.y, b.y, c.y, d.y));
}

fn add_dot(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) piece: vec3u, @builtin(local_invocation_index) thread: u32) {
    let share = share_of(piece);
    let lane = thread % LANES;
    let own_row = thread / LANES * THREAD_ROWS + lane % THREAD_ROWS;
    let own_keys = keys_of(share, share.first_row + own_row);

    var query: array<array<vec2f, LANE_PAIRS>, THREAD_ROWS>;
    var sum: array<array<vec2f, LANE_PAIRS>, THREAD_ROWS>;
    var softmax = Softmax(MASKED, 0.0);
#for m in THREAD_ROWS
    {
        let at = (min(share.first_row + (own_row ^ $m), share.end_row - 1u) * HEADS + share.head) * PAIRS + lane;
#for p in LANE_PAIRS
        query[$m][$p] = queries[at + $p * LANES] * SCALE;
#endfor
    }
#endfor

    for (var first_key = 0u; first_key < share.keys; first_key += TILE) {
#if TAKE_TURNS
        stage(share, thread, first_key, true, false);
#else
        stage(share, thread, first_key, true, true);
#endif
        workgroupBarrier();
        for (var key = 0u; key < min(TILE, share.keys - first_key); key += 8u) {
            var scores = RowScores();
#for four in 2
#for p in LANE_PAIRS
            {
                let pair = unpack_pairs(key_tile[key / 8u][$four][$p][lane]);
#for m in THREAD_ROWS
                scores[$m][$four] = fma(pair[1], query[$m][$p].yyyy, fma(pair[0], query[$m][$p].xxxx, scores[$m][$four]));
#endfor
            }
#endfor
#endfor

            let own_weights = weigh(&softmax, own_keys, first_key + key, own_scores(thread, scores));
            let weights = team_weights(thread, own_weights);
#if TAKE_TURNS
            workgroupBarrier();
            stage(share, thread, first_key, false, true);
            workgroupBarrier();
#endif

#for p in LANE_PAIRS
#for m in THREAD_ROWS
            sum[$m][$p] *= weights[$m].fade;
#endfor
#for four in 2
            {
                let pair = unpack_pairs($VALUE_TILE[key / 8u][$four][$p][lane]);
#for m in THREAD_ROWS
                sum[$m][$p].x = add_dot(pair[0], weights[$m].keys[$four], sum[$m][$p].x);
                sum[$m][$p].y = add_dot(pair[1], weights[$m].keys[$four], sum[$m][$p].y);
#endfor
            }
#endfor
#endfor
        }
        workgroupBarrier();
    }

    // Dividing by a row's total is one more fade.
    let last = team_weights(thread, Weights(mat2x4f(), 1.0 / softmax.total));
#for m in THREAD_ROWS
    if share.first_row + (own_row ^ $m) < share.end_row {
        let at = ((share.first_row + (own_row ^ $m)) * HEADS + share.head) * PAIRS + lane;
#for p in LANE_PAIRS
        output[at + $p * LANES] = sum[$m][$p] * last[$m].fade;
#endfor
    }
#endfor
}
