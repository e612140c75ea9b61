// Joins the splits that decode.wgsl left. A workgroup takes a head of one row, a thread four dimensions.
#include attention/window
#include attention/splits

@bind var<storage> partials: array<vec4f>;
@bind var<storage, read_write> output: array<vec4f>;

const HEAD_FOURS = HEAD_SIZE / 4u;

@compute @workgroup_size(HEAD_FOURS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) four: u32) {
    let head = group.x;
    let splits = split_count(step_keys(head / HEADS));
    // A short row of a batch has its output already.
    if splits == 1u {
        return;
    }
    var top = partials[partial_start(head, 0u) + HEAD_FOURS].x;
    for (var split = 1u; split < splits; split++) {
        top = max(top, partials[partial_start(head, split) + HEAD_FOURS].x);
    }
    var sum = vec4f();
    var total = 0.0;
    for (var split = 0u; split < splits; split++) {
        let start = partial_start(head, split);
        let weight = partials[start + HEAD_FOURS];
        let fade = exp2(weight.x - top);
        sum += partials[start + four] * fade;
        total += weight.y * fade;
    }
    output[head * HEAD_FOURS + four] = sum / total;
}
