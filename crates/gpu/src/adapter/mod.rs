//! Finding an adapter, and what it offers.

mod architecture;
#[cfg(target_arch = "wasm32")]
mod browser;
#[cfg(not(target_arch = "wasm32"))]
mod native;
mod variants;

use ocellus_plan::{Error, Hardware, Result};

pub use architecture::{Architecture, Vendor};
#[cfg(target_arch = "wasm32")]
use browser::find;
#[cfg(not(target_arch = "wasm32"))]
use native::find;

pub use variants::Variants;

/// The adapter in use.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// Its name, as far as the platform tells.
    pub name: String,
    /// Its driver's name and version. A browser hides those, and gives its own.
    pub driver: String,
    /// Its maker and generation.
    pub architecture: Architecture,
    /// `vulkan`, `metal`, `dx12` or `webgpu`.
    pub backend: &'static str,
    /// On DX12, what compiles the kernels.
    pub compiler: Option<HlslCompiler>,
    /// Whether it runs on the CPU.
    pub software: bool,
    /// The largest buffer that a kernel can use, in bytes.
    pub binding_limit: u64,
    /// The most memory that a workgroup can have, in bytes.
    pub workgroup_bytes: u32,
    /// The kernel variants that it can run.
    pub variants: Variants,
    /// Whether it can time dispatches.
    pub timestamps: bool,
    /// The sizes of its subgroups and cooperative matrices.
    pub units: Units,
}

impl Adapter {
    pub(crate) fn hardware(&self) -> Hardware {
        Hardware {
            threads: None,
            name: self.name.clone(),
            interface: self.backend,
            software: self.software,
            driver: self.driver.clone(),
            compiler: self.compiler.map(HlslCompiler::name),
            variants: self.variants.names(),
            timestamps: self.timestamps,
        }
    }
}

/// One of Microsoft's two compilers for DX12.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HlslCompiler {
    /// The current one, which is not part of Windows.
    Dxc,
    /// The one that Windows has. It is slow, and knows no subgroups, f16 or packed dot products.
    Fxc,
}

impl HlslCompiler {
    /// Its name for people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dxc => "DXC",
            Self::Fxc => "FXC",
        }
    }
}

/// The sizes in which an adapter's threads work together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Units {
    /// The fewest threads in a subgroup. The driver picks a size for each kernel.
    pub least_subgroup: u32,
    /// The most threads in a subgroup.
    pub widest_subgroup: u32,
    /// The side of a cooperative matrix.
    pub matrix_size: u32,
}

impl Units {
    /// What a plan assumes when there is no adapter.
    pub(crate) const ASSUMED: Self = Self { least_subgroup: 4, widest_subgroup: 32, matrix_size: 16 };

    fn of(info: &wgpu::AdapterInfo, vendor: Option<Vendor>, matrix_size: Option<u32>) -> Self {
        let (least_subgroup, widest_subgroup) = match vendor {
            // For every GPU, wgpu's Metal back end reports 4 to 64.
            Some(Vendor::Apple) => (32, 32),
            _ => (info.subgroup_min_size, info.subgroup_max_size),
        };
        Self { least_subgroup, widest_subgroup, matrix_size: matrix_size.unwrap_or(Self::ASSUMED.matrix_size) }
    }
}

/// An adapter, with what each platform learns of it in its own way.
struct Found {
    instance: wgpu::Instance,
    adapter: wgpu::Adapter,
    name: String,
    driver: String,
    architecture: Architecture,
    compiler: Option<HlslCompiler>,
}

/// The matrix kernel's tiles need more than WebGPU's default. Every adapter with matrix units has this much.
const MATRIX_WORKGROUP_BYTES: u32 = 32 << 10;

/// The side of the largest square matrices that multiply f16 into f32, if the matrix kernel can run.
fn matrix_size(adapter: &wgpu::Adapter) -> Option<u32> {
    use wgpu::CooperativeScalarType::{F16, F32};
    use wgpu::Features as F;
    let fits = adapter.features().contains(F::EXPERIMENTAL_COOPERATIVE_MATRIX | F::SUBGROUP | F::SHADER_F16)
        && adapter.limits().max_compute_workgroup_storage_size >= MATRIX_WORKGROUP_BYTES
        && adapter.get_info().subgroup_max_size <= 64;
    let usable = adapter.cooperative_matrix_properties().into_iter().filter(|shape| {
        (shape.ab_type, shape.cr_type, shape.n_size, shape.k_size) == (F16, F32, shape.m_size, shape.m_size)
    });
    usable.map(|shape| shape.m_size).filter(|size| fits && matches!(size, 8 | 16)).max()
}

const HOW_TO_GET_AN_ADAPTER: &str = if cfg!(target_arch = "wasm32") {
    "Set device to \"auto\" to run on the CPU. For WebGPU, serve the page over HTTPS or from localhost, and use a \
     current Chrome, Edge, Firefox or Safari with hardware acceleration on. On Linux, Chromium may need \
     --enable-unsafe-webgpu. In Node.js and Bun, run npm install webgpu"
} else {
    "Install your GPU's Vulkan driver and the Vulkan loader (libvulkan1); macOS and Windows bring Metal and DX12. \
     Without a GPU, set the device to auto or cpu, and give no tuning. To run the GPU's kernels all the same, install \
     Mesa's lavapipe (mesa-vulkan-drivers) and set VK_DRIVER_FILES to its lvp_icd JSON file"
};

fn no_adapter(cause: impl std::fmt::Display) -> Error {
    Error::NoDevice(format!("no GPU adapter was found ({cause}). {HOW_TO_GET_AN_ADAPTER}"))
}

/// The fastest adapter of `instance`, unless `WGPU_POWER_PREF` asks for another.
async fn request(instance: &wgpu::Instance) -> Result<wgpu::Adapter> {
    let power_preference = wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
    let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    instance.request_adapter(&options).await.map_err(no_adapter)
}

/// Opens the fastest adapter. Natively, `WGPU_BACKEND` and `WGPU_POWER_PREF` steer the choice.
pub(crate) async fn open() -> Result<(Adapter, wgpu::Device, wgpu::Queue)> {
    use wgpu::Features as F;
    let Found { instance, adapter, name, driver, mut architecture, compiler } = find().await?;
    let info = adapter.get_info();
    let offered = adapter.limits();
    let matrix_size = matrix_size(&adapter);

    let mut features = adapter.features() & (F::SUBGROUP | F::SHADER_F16 | F::TIMESTAMP_QUERY);
    let binding_limit = offered.max_storage_buffer_binding_size.min(offered.max_buffer_size).min(1 << 30);
    let workgroup_bytes = offered.max_compute_workgroup_storage_size;
    let mut descriptor = wgpu::DeviceDescriptor {
        // Only sizes of memory are raised, so no kernel comes to depend on more threads or bindings.
        required_limits: wgpu::Limits {
            max_storage_buffer_binding_size: binding_limit,
            max_buffer_size: binding_limit,
            max_compute_workgroup_storage_size: workgroup_bytes,
            ..wgpu::Limits::defaults().or_worse_values_from(&offered)
        },
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    if matrix_size.is_some() {
        features |= F::EXPERIMENTAL_COOPERATIVE_MATRIX;
        // SAFETY: wgpu only warns that its experimental features may have bugs. One kernel uses this one, and the
        // self-test compares that kernel with known results before a model does.
        descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    }
    descriptor.required_features = features;
    let (device, queue) = adapter.request_device(&descriptor).await.map_err(no_adapter)?;

    // Metal's language and FXC have no packed dot product, so there it is emulated on any GPU.
    architecture.dot_products &= info.backend != wgpu::Backend::Metal && compiler != Some(HlslCompiler::Fxc);
    let variants = Variants {
        subgroups: features.contains(F::SUBGROUP),
        f16: features.contains(F::SHADER_F16),
        int8: instance.wgsl_language_features().contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct),
        matrices: matrix_size.is_some(),
        unchecked: cfg!(not(target_arch = "wasm32")),
    };
    let adapter = Adapter {
        name,
        driver,
        architecture,
        backend: info.backend.to_str(),
        compiler,
        software: info.device_type == wgpu::DeviceType::Cpu,
        binding_limit,
        workgroup_bytes,
        variants,
        timestamps: features.contains(F::TIMESTAMP_QUERY),
        units: Units::of(&info, architecture.vendor, matrix_size),
    };
    Ok((adapter, device, queue))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apple_gpus_have_subgroups_of_32_whatever_metal_reports() {
        let metal = wgpu::AdapterInfo::new(wgpu::DeviceType::IntegratedGpu, wgpu::Backend::Metal);
        let info = wgpu::AdapterInfo { subgroup_min_size: 4, subgroup_max_size: 64, ..metal };
        let widest = |vendor| Units::of(&info, Some(vendor), Some(8)).widest_subgroup;
        assert_eq!([widest(Vendor::Apple), widest(Vendor::Amd)], [32, 64]);
    }
}
