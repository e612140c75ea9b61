//! Long runs, which pause and can be stopped, and a kernel that fails.

use std::cell::Cell;

use ocellus_formats::Dtype;
use ocellus_plan::*;
use pollster::block_on;

use crate::case::{Case, device, sets};

/// Each of its many operations adds 1 to every value of the output.
fn counting(operations: u32) -> (Case, BufferId) {
    let mut case = Case::new(Form::Rows, 0);
    let matrix = case.matrix(Dtype::Q8_0, 128, 256);
    let linear = Linear { matrix, bias: Some(case.input(&[1f32; 128])) };
    let (input, output) = (case.input(&[0f32; 64 * 256]), case.output(&[0.0; 64 * 128]));
    (0..operations).for_each(|_| case.program.linear(input, &linear, Epilogue::add(output)));
    (case, output)
}

#[test]
fn a_run_that_pauses_does_each_tile_once_and_one_that_is_stopped_leaves_the_rest() {
    for threads in [1, 4] {
        let device = device(sets()[0], threads);
        // The run grows until it takes several turns on this machine.
        for operations in (4..).map(|power| 1 << power) {
            let (case, output) = counting(operations);
            let (backend, program) = case.load(&*device);
            let run = [Command::Run(program, vec![Spans::plain(64)])];
            let read = || block_on(backend.read::<f32>(output.at(0), 64 * 128)).unwrap();
            let turns = Cell::new(0);
            drop(block_on(backend.submit(&run, &|| turns.replace(turns.get() + 1) < u32::MAX)).unwrap());
            assert_eq!(read(), [operations as f32; 64 * 128]);
            if turns.replace(0) < 8 || operations < 256 {
                continue;
            }
            let stopped = block_on(backend.submit(&run, &|| turns.replace(turns.get() + 1) == 0));
            if matches!(stopped, Err(Error::Stopped)) {
                assert!(read().iter().all(|&count| count < 2.0 * operations as f32));
                break;
            }
            assert!(operations < 1 << 16, "the run was never stopped");
        }
    }
}

#[test]
fn a_kernel_that_would_leave_its_buffer_fails_and_hangs_no_thread() {
    let (case, _) = counting(1);
    for _ in 0..20 {
        let (backend, program) = case.load(&*device(sets()[0], 4));
        let too_many = [Command::Run(program, vec![Spans::plain(200)])];
        let run = std::panic::AssertUnwindSafe(|| block_on(backend.submit(&too_many, &|| true)).map(drop));
        // It is a panic on the caller's thread, and an error from any other.
        match std::panic::catch_unwind(run) {
            Ok(outcome) => assert!(matches!(outcome, Err(Error::Crashed(_))) && backend.is_lost()),
            Err(panic) => assert!(panic.downcast_ref::<&str>().unwrap().contains("self.length")),
        }
    }
}
