//! The operating system's memory and threads.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::thread::JoinHandle;
use std::time::Instant;

use async_trait::async_trait;
use memmap2::MmapMut;
use ocellus_cpu_kernels::{Board, InstructionSet, Job, Parking, Region, Task};
use ocellus_plan::{Error, MemoryLimit, Result};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::{Host, Machine, MachineSize, Processor};

/// The [`Host`] of a native program.
#[derive(Clone, Copy, Debug)]
pub struct NativeHost;

fn instruction_sets() -> Vec<InstructionSet> {
    let mut sets = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use std::is_x86_feature_detected as has;
        if has!("avx2") && has!("fma") && has!("f16c") {
            if has!("avx512f") && has!("avx512bw") && has!("avx512vl") && has!("avx512vnni") {
                sets.push(InstructionSet::Avx512);
            }
            sets.push(InstructionSet::Avx2);
        }
    }
    #[cfg(target_arch = "aarch64")]
    {
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            sets.push(InstructionSet::NeonDot);
        }
        sets.push(InstructionSet::Neon);
    }
    sets.push(InstructionSet::Portable);
    sets
}

#[async_trait(?Send)]
impl Host for NativeHost {
    fn processor(&self) -> Result<Processor> {
        let asked = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let system = System::new_with_specifics(asked.with_memory(MemoryRefreshKind::nothing().with_ram()));
        let memory = (system.total_memory() > 0).then(|| match system.cgroup_limits() {
            Some(limits) if limits.total_memory < system.total_memory() => {
                MemoryLimit { bytes: limits.total_memory, owner: "this container" }
            }
            _ => MemoryLimit { bytes: system.total_memory(), owner: "this machine" },
        });
        Ok(Processor {
            name: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).unwrap_or_default(),
            sets: instruction_sets(),
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            has_threads: true,
            memory,
        })
    }

    async fn start(&self, size: MachineSize) -> Result<Box<dyn Machine>> {
        assert!(instruction_sets().contains(&size.set));
        let bytes = usize::try_from(size.bytes).map_err(|_| Error::OutOfMemory)?;
        let mut memory = MmapMut::map_anon(bytes).map_err(|_| Error::OutOfMemory)?;
        // Large pages spare a decode step most of its misses in the TLB. A cache is left with small ones, since it
        // then takes only as much memory as it has been filled to.
        #[cfg(target_os = "linux")]
        {
            let weights = size.weight_bytes as usize;
            _ = memory.advise_range(memmap2::Advice::HugePage, 0, weights);
            _ = memory.advise_range(memmap2::Advice::NoHugePage, weights, bytes - weights);
        }
        let board = Arc::new(Board::new());
        // Where the system refuses further threads, those that there are do all the work.
        let helpers = (1..size.threads as usize).map_while(|number| start_helper(&board, number)).collect();
        let address = memory.as_mut_ptr().expose_provenance();
        Ok(Box::new(NativeMachine { address, memory: memory.into(), board, helpers, size, began: Instant::now() }))
    }
}

struct Futex;

impl Parking for Futex {
    // An x86 processor pauses for tens of nanoseconds in each, and an Arm for a few.
    const SPINS: u32 = if cfg!(target_arch = "x86_64") { 6_000 } else { 20_000 };

    fn wait(word: &AtomicU32, seen: u32) {
        atomic_wait::wait(word, seen);
    }

    fn wake(word: &AtomicU32) {
        atomic_wait::wake_all(word);
    }
}

fn start_helper(board: &Arc<Board>, number: usize) -> Option<JoinHandle<()>> {
    let board = Arc::clone(board);
    let help = move || {
        // SAFETY: Each helper is started with a number of its own.
        let work = std::panic::AssertUnwindSafe(|| unsafe { board.help::<Futex>(number) });
        if std::panic::catch_unwind(work).is_err() {
            board.give_up::<Futex>();
        }
    };
    std::thread::Builder::new().name(format!("ocellus-cpu-{number}")).spawn(help).ok()
}

struct NativeMachine {
    address: usize,
    memory: RefCell<MmapMut>,
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
    size: MachineSize,
    began: Instant,
}

#[async_trait(?Send)]
impl Machine for NativeMachine {
    fn address(&self) -> usize {
        self.address
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.memory.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.memory.borrow()[offset..][..bytes.len()]);
    }

    unsafe fn run(&self, tasks: &[Task], scratch: Region<u32>, first_tile: usize, deadline: f64) -> Result<usize> {
        let tasks = Region::new(tasks.as_ptr().expose_provenance(), tasks.len());
        let job = Job { tasks, first_tile, set: self.size.set, threads: self.size.threads as usize, scratch };
        // SAFETY: The machine is not `Sync`, so only this thread leads or touches the memory. The instructions were
        // checked at its start, and the caller answers for the regions.
        let done = unsafe { self.board.lead::<Futex>(job, &mut || self.now() < deadline) };
        done.ok_or_else(|| Error::Crashed("a thread has panicked".to_owned()))
    }

    fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64() * 1e3
    }

    async fn pause(&self) {
        futures_lite::future::yield_now().await;
    }
}

impl Drop for NativeMachine {
    fn drop(&mut self) {
        self.board.dismiss::<Futex>();
        self.helpers.drain(..).for_each(|helper| _ = helper.join());
    }
}
