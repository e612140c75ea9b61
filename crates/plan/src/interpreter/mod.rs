//! A back end that is written to be plainly right, however slow. The tests hold every other back end to it.

mod memory;
mod ops;
mod recurrent;
pub mod reference;

use std::rc::Rc;

use async_trait::async_trait;

use crate::{
    Backend, Capacities, Command, Device, Driver, Error, GoesOn, Hardware, Lease, Notes, Place, Plan, PlannedBuffer,
    Program, Recorded, Result, Target, Ticket, Wanted,
};
use memory::Memory;

/// The scalar interpreter of the operations. It has no state, so it is its own driver and device.
#[derive(Clone, Copy, Debug)]
pub struct Interpreter;

#[async_trait(?Send)]
impl Driver for Interpreter {
    async fn open(&self, _: Wanted<'_>, _: Option<Rc<dyn Notes>>) -> Result<Box<dyn Device>> {
        Ok(Box::new(Self))
    }

    fn least(&self, _: Wanted<'_>) -> Result<Box<dyn Target>> {
        Ok(Box::new(Self))
    }
}

impl Target for Interpreter {
    fn capacities(&self) -> Capacities {
        // With these, even a tiny model prefills in several runs, batches tiles and overruns a stop token.
        Capacities { buffer_bytes: 1 << 30, part_bytes: 1 << 30, prefill_rows: 48, tile_batch: 3, steps_in_flight: 2 }
    }

    fn own_buffers(&self, _: &Plan) -> Vec<PlannedBuffer> {
        Vec::new()
    }

    fn tuning(&self) -> String {
        String::new()
    }
}

#[async_trait(?Send)]
impl Device for Interpreter {
    fn target(&self) -> &dyn Target {
        self
    }

    fn hardware(&self) -> Hardware {
        Hardware { name: "the interpreter".to_owned(), interface: "host", software: true, ..Hardware::default() }
    }

    async fn allocate(&self, plan: &Plan) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Interpreted { memory: Memory::new(plan), programs: plan.programs().to_vec() }))
    }
}

/// A plan in the host's memory.
struct Interpreted {
    memory: Memory,
    programs: Vec<Program>,
}

#[async_trait(?Send)]
impl Backend for Interpreted {
    fn write_bytes(&self, to: Place, bytes: &[u8]) {
        self.memory.write(to, bytes);
    }

    async fn submit(&self, commands: &[Command], goes_on: GoesOn<'_>) -> Result<Ticket> {
        let memory = &self.memory;
        let mut result = Vec::new();
        for command in commands {
            match *command {
                Command::Copy { from, to, bytes } => memory.write(to, &memory.read::<u8>(from, bytes as usize)),
                Command::Clear(place, bytes) => memory.write(place, &vec![0u8; bytes as usize]),
                Command::Read(place, bytes) => result.extend(memory.read::<u8>(place, bytes as usize)),
                Command::Run(program, ref lists) => {
                    for Recorded { op, list } in &self.programs[program.index()].ops {
                        if !goes_on() {
                            return Err(Error::Stopped);
                        }
                        memory.run(op, &lists[list.0]);
                    }
                }
            }
        }
        Ok(Box::pin(std::future::ready(Ok(result))))
    }

    fn lease(&self, _: &str, bytes: u64) -> Result<Lease> {
        Ok(self.memory.lease(bytes))
    }
}
