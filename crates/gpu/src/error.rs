//! What can go wrong on the GPU.

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of the GPU or its driver.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// There is no usable adapter.
    #[error("no GPU adapter was found ({0}). {HOW_TO_GET_AN_ADAPTER}")]
    NoAdapter(String),
    /// An allocation failed.
    #[error("the GPU is out of memory")]
    OutOfMemory,
    /// One buffer would be larger than the adapter can bind.
    #[error("{what} needs {bytes} bytes in one buffer, and this adapter binds at most {limit}")]
    TooLarge {
        /// What the buffer is for.
        what: String,
        /// Its size.
        bytes: u64,
        /// The adapter's limit.
        limit: u64,
    },
    /// The device is gone.
    #[error("the GPU device was lost ({0}); the next request sets it up again")]
    Lost(String),
    /// The driver or the browser rejected a command.
    #[error("the GPU rejected a command: {0}")]
    Rejected(String),
}

const HOW_TO_GET_AN_ADAPTER: &str = if cfg!(target_arch = "wasm32") {
    "Ocellus needs WebGPU: serve the page over HTTPS or from localhost, and use a current Chrome, Edge, Firefox or \
     Safari with hardware acceleration on. On Linux, Chromium may need --enable-unsafe-webgpu"
} else {
    "Install your GPU's Vulkan driver and the Vulkan loader (libvulkan1); macOS and Windows bring Metal and DX12. \
     Without a GPU, install Mesa's lavapipe (mesa-vulkan-drivers, or the faster mesa-lavapipe from conda-forge) and \
     set VK_DRIVER_FILES to its lvp_icd JSON file. In a checkout, scripts/run does this"
};

impl From<wgpu::Error> for Error {
    fn from(error: wgpu::Error) -> Self {
        match error {
            wgpu::Error::OutOfMemory { .. } => Self::OutOfMemory,
            other => Self::Rejected(other.to_string()),
        }
    }
}
