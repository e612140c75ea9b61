//! The devices that a browser offers.

use std::rc::Rc;

use ocellus_plan::Driver;

pub fn driver() -> Rc<dyn Driver> {
    Rc::new(ocellus_gpu::GpuDriver)
}
