//! The self-test that precedes a load.

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_cpu::{CpuDriver, Host, InstructionSet, Machine, MachineSize, NativeHost, Processor, Region, Task};
use ocellus_formats::Dtype;
use ocellus_plan::*;
use pollster::block_on;

use crate::case::{FORMS, device, sets};

/// It is never run, so its operations share one buffer.
fn plan_with(types: &[Dtype], head_sizes: &[u32]) -> Plan {
    let mut plan = Plan::new(Interpreter.capacities());
    let any = plan.rows("any", 1, 256);
    for form in FORMS {
        let mut program = Program::new(form);
        for &dtype in types {
            program.linear(
                any,
                &Linear { matrix: plan.matrix("any", dtype, 4, 256), bias: None },
                Epilogue::write(any),
            );
        }
        for &size in head_sizes {
            let heads = Heads { query: 1, kv: 1, size };
            program.attend(Attention { heads, queries: any, cache: plan.kv_cache(Role::Cache, heads, 1) }, any);
        }
        plan.program(program);
    }
    plan
}

#[test]
fn every_kernel_passes() {
    for set in sets() {
        let checks = block_on(device(set, 2).self_test(&plan_with(&Dtype::ALL, &[8, 72, 128]), &|| true)).unwrap();
        assert_eq!(checks.len(), 30);
        assert!(checks.iter().all(|check| check.fault.is_none()), "{set:?}: {checks:?}");
    }
}

/// It offers AVX-512 and the portable kernels. The machines of the sets that it holds leave out every matmul.
struct FaultyHost(Vec<InstructionSet>);

struct FaultyMachine(Box<dyn Machine>);

#[async_trait(?Send)]
impl Host for FaultyHost {
    fn processor(&self) -> Result<Processor> {
        Ok(Processor { sets: vec![InstructionSet::Avx512, InstructionSet::Portable], ..NativeHost.processor()? })
    }

    async fn start(&self, size: MachineSize) -> Result<Box<dyn Machine>> {
        let machine = NativeHost.start(MachineSize { set: InstructionSet::Portable, ..size }).await?;
        Ok(if self.0.contains(&size.set) { Box::new(FaultyMachine(machine)) } else { machine })
    }
}

#[async_trait(?Send)]
impl Machine for FaultyMachine {
    fn address(&self) -> usize {
        self.0.address()
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.write(offset, bytes);
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.0.read(offset, bytes);
    }

    unsafe fn run(&self, tasks: &[Task], scratch: Region<u32>, _: usize, _: f64) -> Result<usize> {
        let kept: Vec<Task> = tasks.iter().copied().filter(|task| !matches!(task, Task::Matmul(_))).collect();
        // SAFETY: They are some of the caller's tasks.
        unsafe { self.0.run(&kept, scratch, 0, f64::INFINITY)? };
        Ok(tasks.iter().map(Task::tiles).sum())
    }

    fn now(&self) -> f64 {
        self.0.now()
    }

    async fn pause(&self) {}
}

#[test]
fn instructions_that_compute_wrongly_give_way_to_the_next_or_fail_the_load() {
    let plan = plan_with(&[Dtype::F32], &[]);
    let open = |faulty: &[InstructionSet]| {
        block_on(CpuDriver(Rc::new(FaultyHost(faulty.to_vec()))).open(Wanted::default(), None)).unwrap()
    };

    let mut device = open(&[InstructionSet::Avx512]);
    let warning = block_on(device.verify(&plan, &|| true)).unwrap().unwrap();
    assert!(warning.contains("fails a self-test") && warning.contains("matmul f32"), "{warning}");
    assert_eq!(device.hardware().driver, "portable");
    assert_eq!(block_on(device.verify(&plan, &|| true)).unwrap(), None);

    let mut device = open(&[InstructionSet::Avx512, InstructionSet::Portable]);
    block_on(device.verify(&plan, &|| true)).unwrap();
    assert!(matches!(block_on(device.verify(&plan, &|| true)), Err(Error::WrongValues(_))));
}
