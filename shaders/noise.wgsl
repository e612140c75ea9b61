// Fills a range of words with random bits, for benchmarks without a checkpoint.
#include common/scramble

struct Job {
    start: u32,
    end: u32,
    // The bits that are random, and the values of the others.
    random: u32,
    fixed: u32,
    seed: u32,
}

@bind var<uniform> job: Job;
@bind var<storage, read_write> output: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    for (var at = job.start + thread.x; at < job.end; at += GROUPS * THREADS) {
        output[at] = (scramble(at + scramble(job.seed)) & job.random) | job.fixed;
    }
}
