// Opens the entry point of a kernel that uses sums.wgsl.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
#if SUBGROUPS
    @builtin(subgroup_size) subgroup_size: u32,
) {
#else
) {
    const subgroup_size = 1u;
#endif
