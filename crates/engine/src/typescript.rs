//! The npm package's types.

#[path = "../../../tests/support/typescript.rs"]
mod support;

use support::{declare, hold};

use crate::*;

#[test]
fn the_package_has_these_types() {
    let declarations = [
        declare::<ModelOptions>(),
        declare::<Quant>(),
        declare::<Limits>(),
        declare::<Progress>(),
        declare::<Stage>(),
        declare::<Inspection>(),
        declare::<MemoryReport>(),
        declare::<AdapterReport>(),
        declare::<PromptReport>(),
        declare::<PictureReport>(),
        declare::<TileReport>(),
        declare::<CachedModel>(),
        declare::<BenchOptions>(),
        declare::<BenchReport>(),
        declare::<Ceilings>(),
        declare::<PictureSpeed>(),
        declare::<TextSpeed>(),
        declare::<KernelReport>(),
        declare::<SelfTestReport>(),
        declare::<KernelCheck>(),
    ];
    hold("engine.ts", "", &declarations);
}
