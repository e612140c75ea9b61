//! Finding an adapter natively, and on DX12 a compiler for it.

use std::path::{Path, PathBuf};

use wgpu::{Backend, Backends, Dx12Compiler, InstanceDescriptor};

use super::{Architecture, Found, HlslCompiler, request};
use ocellus_plan::Result;

const DXC: &str = "dxcompiler.dll";

pub(super) async fn find() -> Result<Found> {
    let mut descriptor = InstanceDescriptor::new_without_display_handle_from_env();
    let wanted = &mut descriptor.backend_options.dx12.shader_compiler;
    // Left to itself, wgpu looks for DXC in fewer places, and does not tell which compiler it took.
    if cfg!(windows) && descriptor.backends.contains(Backends::DX12) && matches!(wanted, Dx12Compiler::Auto) {
        *wanted = best_compiler().await;
    }
    let compiler = if matches!(wanted, Dx12Compiler::Fxc) { HlslCompiler::Fxc } else { HlslCompiler::Dxc };

    let instance = wgpu::Instance::new(descriptor);
    let adapter = request(&instance).await?;
    let info = adapter.get_info();
    Ok(Found {
        instance,
        adapter,
        architecture: Architecture::of_device(info.vendor, info.device, &info.name),
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
        compiler: (info.backend == Backend::Dx12).then_some(compiler),
        name: info.name,
    })
}

/// The first DXC that loads, or else FXC.
async fn best_compiler() -> Dx12Compiler {
    let vulkan_sdk = std::env::var_os("VULKAN_SDK").map(|folder| Path::new(&folder).join("Bin").join(DXC));
    let programs = std::env::var_os("ProgramFiles(x86)").map(PathBuf::from);
    let windows_sdk = programs.and_then(|programs| in_windows_sdk(&programs));
    // Windows looks for a bare name beside the program, and on PATH.
    for path in [Some(PathBuf::from(DXC)), vulkan_sdk, windows_sdk].into_iter().flatten() {
        let compiler = Dx12Compiler::DynamicDxc { dxc_path: path.to_string_lossy().into_owned() };
        let mut descriptor = InstanceDescriptor::new_without_display_handle();
        descriptor.backends = Backends::DX12;
        descriptor.backend_options.dx12.shader_compiler = compiler.clone();
        // If the library does not load, wgpu leaves DX12 out.
        if !wgpu::Instance::new(descriptor).enumerate_adapters(Backends::DX12).await.is_empty() {
            return compiler;
        }
    }
    Dx12Compiler::Fxc
}

/// The DXC of the newest Windows SDK, which comes with the build tools that Rust needs on Windows.
fn in_windows_sdk(programs: &Path) -> Option<PathBuf> {
    /// The DXC of earlier ones is older than wgpu supports.
    const OLDEST_SDK: &str = "10.0.26100";
    let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let versions = programs.join("Windows Kits").join("10").join("bin").read_dir().ok()?.flatten();
    let recent = versions.filter(|version| version.file_name().as_os_str() >= OLDEST_SDK);
    recent.map(|version| version.path().join(processor).join(DXC)).filter(|path| path.is_file()).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_windows_sdk_with_a_usable_dxc_is_taken() {
        let programs = tempfile::tempdir().unwrap();
        let install = |version: &str| {
            for processor in ["x64", "arm64"] {
                let folder = programs.path().join("Windows Kits/10/bin").join(version).join(processor);
                std::fs::create_dir_all(&folder).unwrap();
                std::fs::write(folder.join(DXC), "").unwrap();
            }
        };
        install("10.0.22621.0");
        assert_eq!(in_windows_sdk(programs.path()), None);
        ["10.0.26100.0", "10.0.28000.0"].into_iter().for_each(install);
        std::fs::create_dir(programs.path().join("Windows Kits/10/bin/x64")).unwrap();
        assert!(in_windows_sdk(programs.path()).unwrap().to_string_lossy().contains("10.0.28000.0"));
    }
}
