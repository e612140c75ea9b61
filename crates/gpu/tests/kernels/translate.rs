//! naga's translation of the kernels for Vulkan, Metal and DX12.

use std::collections::{BTreeMap, HashSet};

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use ocellus_gpu::{Subject, Tuning};
use ocellus_shaders::{FILES, KernelKey};

use crate::every_op::plan;

/// The kernel's module, which may use only what its variants allow. The baseline needs no capability.
fn validated(variant: &KernelKey) -> (naga::Module, ModuleInfo, Capabilities) {
    let on_matrices = variant.kernel() == "linear/matrices";
    let module = naga::front::wgsl::parse_str(&variant.expand().source).unwrap();
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SUBGROUP, variant.is_on("SUBGROUPS") || on_matrices);
    capabilities.set(Capabilities::SHADER_FLOAT16, variant.show("INPUT").is_some_and(|input| input == "f16"));
    capabilities.set(Capabilities::COOPERATIVE_MATRIX, on_matrices);
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module).unwrap();
    (module, info, capabilities)
}

/// With the options that wgpu and `Gpu` set.
fn to_hlsl(variant: &KernelKey, shader_model: hlsl::ShaderModel) -> String {
    let (module, info, _) = validated(variant);
    let options = hlsl::Options {
        shader_model,
        restrict_indexing: !variant.is_on("UNCHECKED"),
        force_loop_bounding: false,
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let mut text = String::new();
    let reflection = hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).unwrap();
    assert!(reflection.entry_point_names[0].is_ok() && text.contains("[numthreads("), "HLSL of {variant:?}");
    text
}

pub fn for_every_back_end(variant: &KernelKey) {
    let on_matrices = variant.kernel() == "linear/matrices";
    let (module, info, capabilities) = validated(variant);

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

    if !on_matrices {
        to_hlsl(variant, if capabilities.is_empty() { hlsl::ShaderModel::V5_1 } else { hlsl::ShaderModel::V6_6 });
    }
}

/// Every kernel under each of these tunings, and those that run outside a program.
fn catalogue(tunings: &[&str]) -> Vec<KernelKey> {
    let ceiling = |arithmetic| {
        let sizes = KernelKey::of("ceiling").number("THREADS", 256).number("CHAINS", 3).number("STEPS", 4);
        sizes.flag("ARITHMETIC", arithmetic)
    };
    let mut all =
        vec![ceiling(false), ceiling(true), KernelKey::of("noise").number("THREADS", 256).number("GROUPS", 64)];
    for changes in tunings {
        let subjects = Subject::all_of(&plan(), Tuning::HARDWARE.with(changes).unwrap());
        all.extend(subjects.iter().flat_map(Subject::kernels).cloned());
    }
    // Without an adapter, a plan assumes matrices of 16 by 16.
    let small = |variant: &KernelKey| variant.clone().word("MATRIX", "coop_mat8x8").number("SIZE", 8);
    all.extend(Vec::from_iter(all.iter().filter(|variant| variant.kernel() == "linear/matrices").map(small)));
    let mut seen = HashSet::new();
    all.retain(|variant| seen.insert((variant.expand().source, variant.is_on("UNCHECKED"))));
    all
}

/// What DX12 can be given under FXC. The software adapter there is WARP.
const FOR_FXC: [&str; 3] = [
    "hardware",
    "nvidia,subgroups=0,int8=0,matrices=0",
    "software,unchecked=1,matmul_thread_rows=8,matmul_thread_quads=1",
];
/// What it can be given only under DXC.
const FOR_DXC: [&str; 4] = ["software,unchecked=1", "amd,matrices=0", "intel,matrices=0", "apple,matrices=0"];

#[test]
fn every_kernel_and_variant_is_translated_for_every_back_end() {
    let kernels = catalogue(&[&FOR_FXC[..], &FOR_DXC, &["amd"]].concat());
    kernels.iter().for_each(for_every_back_end);

    // Each plain line of each file must be in one of them, or the catalogue misses a branch of some `#if`.
    let sources: Vec<String> = kernels.iter().map(|variant| variant.expand().source).collect();
    let reached: HashSet<&str> = sources.iter().flat_map(|source| source.lines()).collect();
    let lines = FILES.iter().flat_map(|(file, text)| text.lines().map(move |line| (*file, line)));
    let plain = lines.filter(|(_, line)| !line.contains(['#', '$', '@']) && *line != "enable subgroups;");
    let missed: BTreeMap<&str, &str> = plain.filter(|(_, line)| !reached.contains(line)).collect();
    assert!(missed.is_empty(), "{missed:#?}");
}

/// Writes the files that `scripts/test other-systems` gives to Microsoft's compilers, a folder for each shader model.
#[test]
#[ignore = "run by scripts/test other-systems"]
fn write_hlsl() {
    let root = std::path::PathBuf::from(std::env::var_os("HLSL_FOLDER").unwrap());
    let for_dxc = [&FOR_FXC[..], &FOR_DXC].concat();
    for (folder, tunings, model) in
        [("5_1", &FOR_FXC[..], hlsl::ShaderModel::V5_1), ("6_6", &for_dxc, hlsl::ShaderModel::V6_6)]
    {
        std::fs::create_dir_all(root.join(folder)).unwrap();
        for (index, variant) in catalogue(tunings).iter().enumerate() {
            let name = format!("{index}-{}.hlsl", variant.kernel().replace('/', "-"));
            std::fs::write(root.join(folder).join(name), to_hlsl(variant, model)).unwrap();
        }
    }
}
