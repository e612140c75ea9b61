// Sums across the THREADS threads of a workgroup.
#if SUBGROUPS
#if BROWSER
enable subgroups;
#endif
#endif

var<workgroup> terms: array<vec4f, THREADS>;

// Gives each thread the sum over its run of `count` adjacent threads, a power of two. Subgroups of
// any size add what they can, and the rest goes through workgroup memory. Without them the size is 1.
fn sum_across(thread: u32, count: u32, subgroup_size: u32, own: vec4f) -> vec4f {
    var sum = own;
#if SUBGROUPS
    for (var reach = 1u; reach < min(count, subgroup_size); reach *= 2u) {
        sum += subgroupShuffleXor(sum, reach);
    }
#endif
    if subgroup_size < count {
        terms[thread] = sum;
        workgroupBarrier();
        sum = vec4f();
        for (var other = 0u; other < count; other += subgroup_size) {
            sum += terms[thread - thread % count + other];
        }
        workgroupBarrier();
    }
    return sum;
}
