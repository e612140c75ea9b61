//! The device: finding an adapter, buffers, pipelines, and the errors that it reports.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use ocellus_shaders::{Access, Variant};

use crate::{Error, Result, Tuning};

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
}

/// What has been asked of the device since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Kernel dispatches.
    pub dispatches: u64,
    /// Queue submissions.
    pub submits: u64,
    /// Buffers created.
    pub buffers: u64,
    /// Bind groups created.
    pub bind_groups: u64,
    /// Bytes read back.
    pub bytes_read: u64,
}

/// A buffer on the device.
#[derive(Debug)]
pub struct Buffer(pub(crate) wgpu::Buffer);

impl Drop for Buffer {
    // In a browser, dropping alone would leave the memory to the garbage collector.
    fn drop(&mut self) {
        self.0.destroy();
    }
}

pub(crate) struct Pipeline {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    binding_names: Vec<String>,
}

/// A pipeline with its buffers.
pub(crate) struct Kernel {
    pub pipeline: wgpu::ComputePipeline,
    pub bind_group: wgpu::BindGroup,
}

/// An open device.
pub struct Gpu {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    adapter: Adapter,
    pipelines: RefCell<HashMap<Variant, Rc<Pipeline>>>,
    counters: Cell<Counters>,
    failure: Arc<Mutex<Option<Error>>>,
}

impl Gpu {
    /// Opens the fastest adapter. Natively, `WGPU_BACKEND` and `WGPU_POWER_PREF` steer the choice.
    pub async fn open() -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let power_preference = wgpu::PowerPreference::from_env().unwrap_or(wgpu::PowerPreference::HighPerformance);
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        let adapter = instance.request_adapter(&options).await.map_err(|error| Error::NoAdapter(error.to_string()))?;

        // Only sizes are raised, so a kernel that runs on one adapter is within the limits of all.
        let offered = adapter.limits();
        let binding_limit = offered.max_storage_buffer_binding_size.min(offered.max_buffer_size).min(1 << 30);
        let required_limits = wgpu::Limits {
            max_storage_buffer_binding_size: binding_limit,
            max_buffer_size: binding_limit,
            ..wgpu::Limits::defaults().or_worse_values_from(&offered)
        };
        let descriptor = wgpu::DeviceDescriptor {
            required_limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) =
            adapter.request_device(&descriptor).await.map_err(|error| Error::NoAdapter(error.to_string()))?;

        let failure = Arc::new(Mutex::new(None));
        let (on_error, on_loss) = (Arc::clone(&failure), Arc::clone(&failure));
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error.into());
        }));
        device.set_device_lost_callback(move |_, reason| {
            *on_loss.lock().unwrap_or_else(PoisonError::into_inner) = Some(Error::Lost(reason));
        });

        let info = adapter.get_info();
        let adapter = Adapter {
            name: if info.name.is_empty() { "the browser's WebGPU adapter".to_owned() } else { info.name },
            backend: info.backend.to_str(),
            software: info.device_type == wgpu::DeviceType::Cpu,
            binding_limit,
        };
        Ok(Self { device, queue, adapter, pipelines: RefCell::default(), counters: Cell::default(), failure })
    }

    /// The adapter in use.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// The kernel parameters for this adapter's class.
    pub fn tuning(&self) -> Tuning {
        if self.adapter.software { Tuning::SOFTWARE } else { Tuning::HARDWARE }
    }

    /// What has been asked of the device so far.
    pub fn counters(&self) -> Counters {
        self.counters.get()
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        let mut counters = self.counters.get();
        change(&mut counters);
        self.counters.set(counters);
    }

    /// Reports the first error since the last call. A lost device is reported by every call.
    pub fn check(&self) -> Result<()> {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        match failure.take() {
            Some(lost @ Error::Lost(_)) => Err(failure.insert(lost).clone()),
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Creates a zeroed buffer for kernels. An allocation that fails shows in [`Gpu::check`].
    pub fn buffer(&self, label: &str, bytes: u64) -> Result<Buffer> {
        use wgpu::BufferUsages as Usage;
        self.create(label, bytes, Usage::STORAGE | Usage::UNIFORM | Usage::COPY_SRC | Usage::COPY_DST)
    }

    /// Creates a buffer for kernels that holds `data`.
    pub fn buffer_with<T: bytemuck::Pod>(&self, label: &str, data: &[T]) -> Result<Buffer> {
        let buffer = self.buffer(label, size_of_val(data) as u64)?;
        self.write(&buffer, 0, data);
        Ok(buffer)
    }

    /// Creates a buffer that can be copied to and then read by the host.
    pub fn readback_buffer(&self, label: &str, bytes: u64) -> Result<Buffer> {
        self.create(label, bytes, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST)
    }

    fn create(&self, label: &str, bytes: u64, usage: wgpu::BufferUsages) -> Result<Buffer> {
        let size = bytes.clamp(1, 1 << 60).next_multiple_of(16);
        if size > self.adapter.binding_limit {
            return Err(Error::TooLarge { what: label.to_owned(), bytes, limit: self.adapter.binding_limit });
        }
        self.count(|counters| counters.buffers += 1);
        let descriptor = wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation: false };
        Ok(Buffer(self.device.create_buffer(&descriptor)))
    }

    /// Writes `data` at a byte offset, before the next submission.
    pub fn write<T: bytemuck::Pod>(&self, buffer: &Buffer, offset: u64, data: &[T]) {
        self.queue.write_buffer(&buffer.0, offset, bytemuck::cast_slice(data));
    }

    /// Binds a kernel to buffers by name, compiling it on first use.
    pub(crate) fn kernel(&self, variant: &Variant, buffers: &[(&str, wgpu::BufferBinding<'_>)]) -> Kernel {
        let pipeline = self.pipeline(variant);
        let entries = pipeline.binding_names.iter().zip(0..).map(|(name, binding)| {
            let Some((_, buffer)) = buffers.iter().find(|(given, _)| given == name) else {
                panic!("{} was recorded without its buffer {name}", variant.kernel())
            };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer.clone()) }
        });
        self.count(|counters| counters.bind_groups += 1);
        let bind_group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some(variant.kernel()),
            layout: &pipeline.layout,
            entries: &entries.collect::<Vec<_>>(),
        });
        Kernel { pipeline: pipeline.pipeline.clone(), bind_group }
    }

    fn pipeline(&self, variant: &Variant) -> Rc<Pipeline> {
        if let Some(pipeline) = self.pipelines.borrow().get(variant) {
            return Rc::clone(pipeline);
        }
        let pipeline = Rc::new(self.compile(variant));
        self.pipelines.borrow_mut().insert(variant.clone(), Rc::clone(&pipeline));
        pipeline
    }

    fn compile(&self, variant: &Variant) -> Pipeline {
        let label = Some(variant.kernel());
        let shader = variant.expand();
        let entries = shader.bindings.iter().zip(0..).map(|((_, access), binding)| {
            let ty = match access {
                Access::Uniform => wgpu::BufferBindingType::Uniform,
                Access::Read => wgpu::BufferBindingType::Storage { read_only: true },
                Access::ReadWrite => wgpu::BufferBindingType::Storage { read_only: false },
            };
            let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
        });
        let entries = &entries.collect::<Vec<_>>();
        let layout = self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let pipeline_layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: 0,
        });
        let source = wgpu::ShaderSource::Wgsl(shader.source.into());
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: only loop bounding is turned off, and its contract is that every loop ends. Each
        // loop of the kernels counts up to a value that is fixed before the loop starts.
        let module =
            unsafe { self.device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks) };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some("main"),
            // No kernel reads workgroup memory that it has not written.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { pipeline, layout, binding_names: shader.bindings.into_iter().map(|(name, _)| name).collect() }
    }

    /// Every kernel variant compiled so far.
    pub fn variants(&self) -> Vec<Variant> {
        self.pipelines.borrow().keys().cloned().collect()
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.device.destroy();
    }
}
