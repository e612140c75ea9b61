// What the adapter can do at best: copy a buffer, or with ARITHMETIC, run multiply-adds in registers.
@bind var<storage> input: array<vec4f>;
@bind var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
#if ARITHMETIC
    let at = group.x * THREADS + thread;
    let factor = input[at].x;
#for chain in CHAINS
    var sum$chain = input[at + $chain];
#endfor
    for (var step = 0u; step < STEPS; step++) {
#for repeat in 16
#for chain in CHAINS
        sum$chain = fma(sum$chain, vec4f(factor), vec4f(0.5));
#endfor
#endfor
    }
    var total = vec4f();
#for chain in CHAINS
    total += sum$chain;
#endfor
    output[at] = total;
#else
#for step in STEPS
    output[(group.x * STEPS + $step) * THREADS + thread] = input[(group.x * STEPS + $step) * THREADS + thread];
#endfor
#endif
}
