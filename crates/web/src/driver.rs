//! The devices that a browser offers. The CPU's memory and threads are those of `npm/src/cpu`.

use std::rc::Rc;

use async_trait::async_trait;
use js_sys::Uint8Array;
use ocellus_cpu::{CpuDriver, Host, InstructionSet, Job, MOST_TASKS, Machine, MachineSize, Processor, Region, Task};
use ocellus_gpu::GpuDriver;
use ocellus_plan::{Driver, Error, GpuOrCpu, MemoryLimit, Result};
use wasm_bindgen::prelude::*;

pub fn driver() -> Rc<dyn Driver> {
    Rc::new(GpuOrCpu(GpuDriver, CpuDriver(Rc::new(BrowserHost))))
}

#[wasm_bindgen(raw_module = "../cpu/machine.js")]
extern "C" {
    #[wasm_bindgen(js_name = instructionSets)]
    fn instruction_sets() -> Vec<String>;
    #[wasm_bindgen(js_name = hasThreads)]
    fn has_threads() -> bool;
    fn cores() -> u32;
    fn now() -> f64;
    async fn pause();
    #[wasm_bindgen(catch, js_name = startMachine)]
    async fn start_machine(bytes: f64, threads: u32, is_relaxed: bool) -> std::result::Result<JsValue, JsValue>;

    type Kernels;
    #[wasm_bindgen(method, getter)]
    fn address(this: &Kernels) -> usize;
    #[wasm_bindgen(method)]
    fn write(this: &Kernels, address: usize, bytes: &[u8]);
    #[wasm_bindgen(method, js_name = write)]
    fn write_view(this: &Kernels, address: usize, bytes: &Uint8Array);
    #[wasm_bindgen(method)]
    fn read(this: &Kernels, address: usize, bytes: &mut [u8]);
    #[wasm_bindgen(method, catch)]
    fn lead(this: &Kernels, job: usize, deadline: f64) -> std::result::Result<usize, JsValue>;
    #[wasm_bindgen(method)]
    fn free(this: &Kernels);
}

/// The room for a job and its tasks, which lies before the back end's memory.
const JOB_BYTES: usize = (size_of::<Job>() + MOST_TASKS * size_of::<Task>()).next_multiple_of(128);

fn message_of(error: &JsValue) -> String {
    error.dyn_ref::<js_sys::Error>().map_or_else(|| format!("{error:?}"), |error| error.message().into())
}

struct BrowserHost;

#[async_trait(?Send)]
impl Host for BrowserHost {
    fn processor(&self) -> Result<Processor> {
        use InstructionSet::*;
        let set_named = |name: &String| [Simd128, Relaxed, RelaxedX86].into_iter().find(|set| set.name() == name);
        Ok(Processor {
            name: String::new(),
            sets: instruction_sets().iter().filter_map(set_named).collect(),
            cores: cores(),
            has_threads: has_threads(),
            // WebAssembly addresses 4 GiB, and the threads' stacks take a little of that.
            memory: Some(MemoryLimit { bytes: 4_250_000_000, owner: "WebAssembly's memory" }),
        })
    }

    async fn start(&self, size: MachineSize) -> Result<Box<dyn Machine>> {
        let bytes = (size.bytes + JOB_BYTES as u64) as f64;
        match start_machine(bytes, size.threads, size.set != InstructionSet::Simd128).await {
            Ok(kernels) => {
                let kernels: Kernels = kernels.unchecked_into();
                Ok(Box::new(BrowserMachine { job_address: kernels.address(), kernels, size }))
            }
            Err(error) if error.is_instance_of::<js_sys::RangeError>() => Err(Error::OutOfMemory),
            Err(error) => Err(Error::NoDevice(message_of(&error))),
        }
    }
}

struct BrowserMachine {
    kernels: Kernels,
    job_address: usize,
    size: MachineSize,
}

impl BrowserMachine {
    /// Both modules are compiled for one target, so `repr(C)` values mean the same in both.
    fn write_values<T: Copy>(&self, address: usize, values: &[T]) {
        // SAFETY: The view is only read, and at once. No slice of bytes is made, since the values have padding.
        let view = unsafe { Uint8Array::view_mut_raw(values.as_ptr().cast_mut().cast(), size_of_val(values)) };
        self.kernels.write_view(address, &view);
    }
}

#[async_trait(?Send)]
impl Machine for BrowserMachine {
    fn address(&self) -> usize {
        self.job_address + JOB_BYTES
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.kernels.write(self.address() + offset, bytes);
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.kernels.read(self.address() + offset, bytes);
    }

    unsafe fn run(&self, tasks: &[Task], scratch: Region<u32>, first_tile: usize, deadline: f64) -> Result<usize> {
        assert!(tasks.len() <= MOST_TASKS);
        let MachineSize { set, threads, .. } = self.size;
        let tasks_address = self.job_address + size_of::<Job>();
        self.write_values(tasks_address, tasks);
        let tasks = Region::new(tasks_address, tasks.len());
        self.write_values(self.job_address, &[Job { tasks, first_tile, set, threads: threads as usize, scratch }]);
        self.kernels.lead(self.job_address, deadline).map_err(|error| Error::Crashed(message_of(&error)))
    }

    fn now(&self) -> f64 {
        now()
    }

    async fn pause(&self) {
        pause().await;
    }
}

impl Drop for BrowserMachine {
    fn drop(&mut self) {
        self.kernels.free();
    }
}
