//! The self-test, on a driver that computes rightly. The browser tests plant faults for it to find.

use ocellus_gpu::*;

use crate::every_op::plan;

gpu_test! { fn every_operation_passes_the_self_test_in_the_pipelines_of_its_program(gpu) {
    // A vendor's tuning has the variants that the adapter offers, which the second leaves to int8 products.
    for changes in ["software", "amd,matrices=0"] {
        let tuning = Tuning::HARDWARE.with(changes).unwrap().within(gpu.adapter());
        let before = gpu.variants();
        for subject in Subject::all_of(&plan(), tuning) {
            assert_eq!(gpu.test(&subject).await.unwrap(), Verdict::Passed, "{changes}: {}", subject.name());
        }
        let compiled = gpu.variants();
        let lowered = Lowered::new(&plan(), tuning);
        let used: Vec<_> = lowered.kernels().collect();
        assert!(used.iter().all(|kernel| compiled.contains(kernel)), "a kernel was not tested");
        let others = compiled.iter().filter(|kernel| !before.contains(kernel) && !used.contains(kernel));
        assert!(others.into_iter().all(|kernel| kernel.kernel().starts_with("picture/")), "another kernel was tested");
    }
    assert_eq!(gpu.variants().iter().filter(|kernel| kernel.kernel().starts_with("picture/")).count(), 2);
    assert_eq!(gpu.counters().bytes_held, 0);
}}

/// FXC has compiled kernels into wrong code, which only running them shows.
#[cfg(not(target_arch = "wasm32"))]
#[test]
#[ignore = "run under Wine by scripts/test other-systems"]
fn the_baseline_of_every_operation_passes_on_dx12() {
    let gpu = pollster::block_on(Gpu::open()).unwrap();
    assert_eq!(gpu.adapter().backend, "dx12");
    let subjects = Subject::all_of(&plan(), Tuning::HARDWARE.within(gpu.adapter()));
    pollster::block_on(gpu.compile_ahead(&mut subjects.iter().flat_map(Subject::kernels)));
    let verdicts = subjects.iter().map(|subject| (subject.name(), pollster::block_on(gpu.test(subject)).unwrap()));
    let failures: Vec<_> = verdicts.filter(|(_, verdict)| *verdict != Verdict::Passed).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
fn a_kernel_that_does_not_compile_fails_and_leaves_the_device_working() {
    let gpu = pollster::block_on(Gpu::open()).unwrap();
    let verdict = |changes: &str| {
        let subjects = Subject::all_of(&plan(), Tuning::HARDWARE.with(changes).unwrap());
        let matmul = subjects.iter().find(|subject| subject.name().contains("matmul")).unwrap();
        pollster::block_on(gpu.compile_ahead(&mut matmul.kernels().iter()));
        pollster::block_on(gpu.test(matmul)).unwrap()
    };
    // That is 1,024 threads in a workgroup.
    let too_many = verdict("matmul_quad_threads=32,matmul_row_threads=32,matmul_thread_rows=1,workgroup_kib=32");
    assert!(matches!(&too_many, Verdict::Failed(fault) if fault.contains("Workgroup size [1024")), "{too_many:?}");
    assert_eq!(verdict(""), Verdict::Passed);
    gpu.check().unwrap();
}
