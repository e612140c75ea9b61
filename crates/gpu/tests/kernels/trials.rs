//! Trials of other kernels. Which is faster depends on the machine, so only what a trial may say is tested.

use std::cell::Cell;

use ocellus_gpu::*;

fn candidate(changes: &str) -> Candidate {
    CANDIDATES.into_iter().find(|candidate| candidate.changes.starts_with(changes)).unwrap()
}

gpu_test! { fn a_candidate_of_each_job_agrees_with_the_baseline_and_frees_its_memory(gpu) {
    let best = Tuning::HARDWARE.within(gpu.adapter());
    for candidate in ["int8=1", "flash_thread_rows=4", "matvec_threads=64"].map(candidate) {
        let (changed, before) = (best.with(candidate.changes).unwrap(), gpu.counters().dispatches);
        let outcome = gpu.try_candidate(best, candidate, &|| true).await.unwrap();
        assert!([Outcome::NoGain, Outcome::Faster(changed)].contains(&outcome), "{candidate:?}: {outcome:?}");
        assert!(gpu.counters().dispatches >= before + 5);
    }
    assert!(gpu.counters().bytes_held == 0 && gpu.counters().peak_bytes_held < TRIAL_BYTES);
}}

gpu_test! { fn a_trial_stops_when_it_is_told_to_and_one_that_changes_no_kernel_runs_nothing(gpu) {
    let best = Tuning::HARDWARE.within(gpu.adapter());
    assert_eq!(gpu.try_candidate(best, candidate("f16=0"), &|| true).await.unwrap(), Outcome::NoGain);
    assert_eq!(gpu.counters().submits, 0);

    let submits_when_told = Cell::new(0);
    let goes_on = || {
        submits_when_told.set(gpu.counters().submits);
        false
    };
    assert_eq!(gpu.try_candidate(best, candidate("lanes=16"), &goes_on).await.unwrap(), Outcome::Stopped);
    assert_eq!(gpu.counters().submits, submits_when_told.get());
}}
