//! Compiling kernels, and binding them to buffers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use ocellus_shaders::{Access, KernelKey};
use wgpu::ShaderRuntimeChecks;

use super::{Buffer, Gpu};

pub(crate) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    binding_names: Vec<String>,
    /// Its name in profiles.
    pub summary: String,
}

/// A pipeline with its buffers.
pub(crate) struct Kernel {
    pub pipeline: Rc<Pipeline>,
    pub bind_group: wgpu::BindGroup,
}

impl Kernel {
    pub fn dispatch(&self, gpu: &Gpu, pass: &mut wgpu::ComputePass<'_>, [x, y]: [u32; 2]) {
        pass.set_pipeline(&self.pipeline.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(x, y, 1);
        gpu.count(|counters| counters.dispatches += 1);
    }
}

impl Gpu {
    /// Binds a kernel to buffers by name, compiling it on first use.
    pub(crate) fn kernel(&self, variant: &KernelKey, buffers: &[(&str, &Buffer)]) -> Kernel {
        let pipeline = self.pipeline(variant);
        let entries = pipeline.binding_names.iter().zip(0..).map(|(name, binding)| {
            let Some((_, buffer)) = buffers.iter().find(|(given, _)| given == name) else {
                panic!("{} was recorded without its buffer {name}", variant.kernel())
            };
            wgpu::BindGroupEntry { binding, resource: buffer.0.as_entire_binding() }
        });
        self.count(|counters| counters.bind_groups += 1);
        let bind_group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some(variant.kernel()),
            layout: &pipeline.layout,
            entries: &entries.collect::<Vec<_>>(),
        });
        Kernel { pipeline, bind_group }
    }

    fn pipeline(&self, variant: &KernelKey) -> Rc<Pipeline> {
        if let Some(pipeline) = self.pipelines.borrow().get(variant) {
            return Rc::clone(pipeline);
        }
        let pipeline = Rc::new(compile(&self.device, variant));
        self.pipelines.borrow_mut().insert(variant.clone(), Rc::clone(&pipeline));
        pipeline
    }

    /// Compiles these kernels on other threads, while the caller's other futures go on. One that does not compile is
    /// left for its first use to report.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn compile_ahead(&self, kernels: &mut dyn Iterator<Item = &KernelKey>) {
        let fresh: std::collections::HashSet<&KernelKey> =
            kernels.filter(|variant| !self.pipelines.borrow().contains_key(variant)).collect();
        let tasks = fresh.into_iter().cloned().map(|variant| {
            let device = self.device.clone();
            blocking::unblock(move || {
                let invalid = device.push_error_scope(wgpu::ErrorFilter::Validation);
                let internal = device.push_error_scope(wgpu::ErrorFilter::Internal);
                let pipeline = compile(&device, &variant);
                let error = pollster::block_on(internal.pop()).or(pollster::block_on(invalid.pop()));
                error.is_none().then_some((variant, pipeline))
            })
        });
        for task in tasks.collect::<Vec<_>>() {
            if let Some((variant, pipeline)) = task.await {
                self.pipelines.borrow_mut().insert(variant, Rc::new(pipeline));
            }
        }
    }

    /// Has the browser start to compile these kernels.
    #[cfg(target_arch = "wasm32")]
    pub async fn compile_ahead(&self, kernels: &mut dyn Iterator<Item = &KernelKey>) {
        kernels.for_each(|variant| drop(self.pipeline(variant)));
    }

    /// Every kernel variant compiled so far.
    pub fn variants(&self) -> Vec<KernelKey> {
        self.pipelines.borrow().keys().cloned().collect()
    }
}

fn compile(device: &wgpu::Device, variant: &KernelKey) -> Pipeline {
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
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: 0,
    });
    let source = wgpu::ShaderSource::Wgsl(shader.source.into());
    let checks =
        ShaderRuntimeChecks { force_loop_bounding: false, ..ShaderRuntimeChecks::all(!variant.is_on("UNCHECKED")) };
    // SAFETY: every loop must end, and each counts up to a value that is fixed before it starts. The unchecked
    // variant must also stay within its arrays and divide by no zero. Sizes are constants that the plan was made
    // from; the only index that comes from data is a token id, which the kernels compare with its bound.
    let module = unsafe { device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks) };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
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
    let binding_names = shader.bindings.into_iter().map(|(name, _)| name).collect();
    Pipeline { pipeline, layout, summary: summary(variant), binding_names }
}

/// A hash of every kernel's source. What was measured with other kernels no longer holds.
pub(crate) fn kernels_hash() -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(ocellus_shaders::FILES)
}

/// A kernel's file, with its weight format and sizes.
pub(crate) fn summary(variant: &KernelKey) -> String {
    let shape = ["NAME", "WIDTH", "OUTPUTS", "HEAD_SIZE"].into_iter().filter_map(|name| variant.show(name));
    [variant.kernel().to_owned()].into_iter().chain(shape.take(3)).collect::<Vec<_>>().join(" ")
}
