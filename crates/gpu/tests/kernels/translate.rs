//! naga's translation of a variant for Vulkan, Metal and DX12.

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use ocellus_shaders::Variant;

pub fn for_every_back_end(variant: &Variant) {
    let on_matrices = variant.kernel() == "linear/matrices";
    let source = variant.expand().source;
    let module = naga::front::wgsl::parse_str(&source).unwrap();
    // The baseline needs none.
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SUBGROUP, variant.is_on("SUBGROUPS") || on_matrices);
    capabilities.set(Capabilities::SHADER_FLOAT16, variant.show("INPUT").is_some_and(|input| input == "f16"));
    capabilities.set(Capabilities::COOPERATIVE_MATRIX, on_matrices);
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module).unwrap();

    let options = spv::Options { lang_version: (1, 3), ..Default::default() };
    let words = spv::write_vec(&module, &info, &options, None).unwrap();
    assert_eq!(words[0], 0x0723_0203, "SPIR-V of {variant:?}");

    // DX12 has no cooperative matrices, and Metal's are 8 by 8.
    if on_matrices && variant.show("SIZE").unwrap() != "8" {
        return;
    }
    let options = msl::Options { lang_version: (2, if on_matrices { 3 } else { 1 }), ..Default::default() };
    let (metal, translation) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(translation.entry_point_names[0].is_ok() && metal.contains("kernel void"), "MSL of {variant:?}");

    if on_matrices {
        return;
    }
    let mut text = String::new();
    let shader_model = if capabilities.is_empty() { hlsl::ShaderModel::V5_1 } else { hlsl::ShaderModel::V6_2 };
    let (options, pipeline) = (hlsl::Options { shader_model, ..Default::default() }, hlsl::PipelineOptions::default());
    let reflection = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None).unwrap();
    assert!(reflection.entry_point_names[0].is_ok() && text.contains("[numthreads("), "HLSL of {variant:?}");
}
