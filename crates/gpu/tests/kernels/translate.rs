//! naga's translation of a variant for Vulkan, Metal and DX12.

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use ocellus_shaders::Variant;

pub fn for_every_back_end(variant: &Variant) {
    let source = variant.expand().source;
    let module = naga::front::wgsl::parse_str(&source).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();

    let words = spv::write_vec(&module, &info, &spv::Options::default(), None).unwrap();
    assert_eq!(words[0], 0x0723_0203, "SPIR-V of {variant:?}");

    let options = msl::Options { lang_version: (2, 1), ..Default::default() };
    let (metal, translation) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(translation.entry_point_names[0].is_ok() && metal.contains("kernel void"), "MSL of {variant:?}");

    let mut text = String::new();
    let (options, pipeline) = (hlsl::Options::default(), hlsl::PipelineOptions::default());
    let reflection = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None).unwrap();
    assert!(reflection.entry_point_names[0].is_ok() && text.contains("[numthreads("), "HLSL of {variant:?}");
}
