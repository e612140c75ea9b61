//! What can go wrong in a back end.

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of a device or its driver.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// There is no usable device. The text says how to get one.
    #[error("{0}")]
    NoDevice(String),
    /// The `tuning` option cannot be read.
    #[error("tuning: {0}")]
    InvalidTuning(String),
    /// An allocation failed.
    #[error("the device is out of memory")]
    OutOfMemory,
    /// One buffer would be larger than the device can bind.
    #[error("{what} needs {bytes} bytes in one buffer, and this adapter binds at most {limit}")]
    TooLarge {
        /// What the buffer is for.
        what: String,
        /// Its size.
        bytes: u64,
        /// The device's limit.
        limit: u64,
    },
    /// The device is gone.
    #[error("the GPU device was lost ({0}); the next request sets it up again")]
    Lost(String),
    /// The driver or the browser rejected a command.
    #[error("the GPU rejected a command: {0}")]
    Rejected(String),
    /// The CPU's kernels or threads have failed.
    #[error("the CPU back end has failed ({0}); the next request sets it up again")]
    Crashed(String),
    /// The device computes wrong values, as the text says.
    #[error("{0}")]
    WrongValues(String),
    /// The caller's [`GoesOn`](crate::GoesOn) said no.
    #[error("cancelled by the caller")]
    Stopped,
}
