//! Finding an adapter, and what it offers.

use crate::{Error, Result, Variants};

/// The adapter in use.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// Its name, as far as the platform tells.
    pub name: String,
    /// `vulkan`, `metal`, `dx12` or `webgpu`.
    pub backend: &'static str,
    /// Whether it runs on the CPU.
    pub software: bool,
    /// The largest buffer that a kernel can use, in bytes.
    pub binding_limit: u64,
    /// The kernel variants that it can run.
    pub variants: Variants,
    /// Whether it can time dispatches.
    pub timestamps: bool,
    /// The side of its cooperative matrices, and the most threads in a subgroup.
    pub(crate) matrices: [u32; 2],
}

/// The matrix kernel's tiles need more than WebGPU's default. Every adapter with matrix units has this much.
const MATRIX_WORKGROUP_BYTES: u32 = 32 << 10;

/// The side of the largest square matrices that multiply f16 into f32.
fn matrix_size(adapter: &wgpu::Adapter) -> Option<u32> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let usable = adapter.cooperative_matrix_properties().into_iter().filter(|shape| {
        (shape.ab_type, shape.cr_type, shape.n_size, shape.k_size) == (F16, F32, shape.m_size, shape.m_size)
    });
    usable.map(|shape| shape.m_size).filter(|size| matches!(size, 8 | 16)).max()
}

/// Opens the fastest adapter. Natively, `WGPU_BACKEND` and `WGPU_POWER_PREF` steer the choice.
pub(crate) async fn open() -> Result<(Adapter, wgpu::Device, wgpu::Queue)> {
    use wgpu::Features as F;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let power_preference = wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
    let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    let adapter = instance.request_adapter(&options).await.map_err(|error| Error::NoAdapter(error.to_string()))?;
    let (info, offered) = (adapter.get_info(), adapter.limits());

    let mut features = adapter.features() & (F::SUBGROUP | F::SHADER_F16 | F::TIMESTAMP_QUERY);
    let matrix_size = matrix_size(&adapter).filter(|_| {
        adapter.features().contains(F::EXPERIMENTAL_COOPERATIVE_MATRIX | F::SUBGROUP | F::SHADER_F16)
            && offered.max_compute_workgroup_storage_size >= MATRIX_WORKGROUP_BYTES
            && info.subgroup_max_size <= 64
    });
    // Apart from that kernel's memory, only sizes are raised, so a kernel that runs on one adapter fits all.
    let binding_limit = offered.max_storage_buffer_binding_size.min(offered.max_buffer_size).min(1 << 30);
    let mut descriptor = wgpu::DeviceDescriptor {
        required_limits: wgpu::Limits {
            max_storage_buffer_binding_size: binding_limit,
            max_buffer_size: binding_limit,
            ..wgpu::Limits::defaults().or_worse_values_from(&offered)
        },
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    if matrix_size.is_some() {
        features |= F::EXPERIMENTAL_COOPERATIVE_MATRIX;
        descriptor.required_limits.max_compute_workgroup_storage_size = MATRIX_WORKGROUP_BYTES;
        // SAFETY: wgpu only warns that its experimental features may have bugs. One kernel uses this one, and the
        // check at start-up compares that kernel with known results before a model does.
        descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    }
    descriptor.required_features = features;
    let (device, queue) =
        adapter.request_device(&descriptor).await.map_err(|error| Error::NoAdapter(error.to_string()))?;

    let variants = Variants {
        subgroups: features.contains(F::SUBGROUP),
        f16: features.contains(F::SHADER_F16),
        int8: instance.wgsl_language_features().contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct),
        matrices: matrix_size.is_some(),
        unchecked: cfg!(not(target_arch = "wasm32")),
    };
    let adapter = Adapter {
        name: if info.name.is_empty() { "the browser's WebGPU adapter".to_owned() } else { info.name },
        backend: info.backend.to_str(),
        software: info.device_type == wgpu::DeviceType::Cpu,
        binding_limit,
        variants,
        timestamps: features.contains(F::TIMESTAMP_QUERY),
        matrices: [matrix_size.unwrap_or(16), info.subgroup_max_size],
    };
    Ok((adapter, device, queue))
}
