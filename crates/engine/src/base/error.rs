//! The one error type. `docs/errors.md` lists the codes for users.

use serde_json::{Value, json};

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with a message that names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What kind of failure it is.
    pub code: ErrorCode,
    /// For people.
    pub message: String,
}

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $status:literal;)*) => {
        /// The kinds of failure. Their names are stable.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorCode { $($(#[$doc])* $variant,)* }

        impl ErrorCode {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in JSON and JavaScript.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its HTTP status.
            pub fn status(self) -> u16 {
                match self { $(Self::$variant => $status,)* }
            }
        }
    };
}

codes! {
    /// The request or an option is malformed.
    InvalidRequest = "invalid_request", 400;
    /// The request has a field that would change the answer and is not supported.
    UnsupportedParameter = "unsupported_parameter", 400;
    /// A picture cannot be read.
    InvalidImage = "invalid_image", 400;
    /// The prompt leaves no room for an answer.
    ContextLengthExceeded = "context_length_exceeded", 400;
    /// The server's key is missing or wrong.
    InvalidApiKey = "invalid_api_key", 401;
    /// The model's host, or this server, refuses the caller.
    AccessDenied = "access_denied", 403;
    /// There is no such model or route.
    NotFound = "not_found", 404;
    /// A picture or the request is past a limit.
    TooLarge = "too_large", 413;
    /// A file of the checkpoint is missing or damaged.
    InvalidCheckpoint = "invalid_checkpoint", 422;
    /// The checkpoint is of a kind that is not supported.
    UnsupportedModel = "unsupported_model", 422;
    /// The server's queue is full.
    Busy = "busy", 429;
    /// The caller cancelled.
    Aborted = "aborted", 499;
    /// The GPU rejected a command, or the model's numbers are not finite.
    GpuFailure = "gpu_failure", 500;
    /// Ocellus or one of its libraries panicked.
    Internal = "internal_error", 500;
    /// The cache, a local file or a socket cannot be used.
    Io = "io_error", 500;
    /// A file could not be fetched.
    DownloadFailed = "download_failed", 502;
    /// There is no GPU adapter.
    NoAdapter = "no_adapter", 503;
    /// The GPU device is gone, or the CPU's threads have failed.
    DeviceLost = "device_lost", 503;
    /// The server is shutting down.
    ShuttingDown = "shutting_down", 503;
    /// The model does not fit.
    OutOfMemory = "out_of_memory", 507;
}

impl ErrorCode {
    /// An error of this kind.
    pub fn with(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into() }
    }
}

impl Error {
    /// OpenAI's error body.
    pub fn body(&self) -> Value {
        let kind = if self.code.status() < 500 { "invalid_request_error" } else { "server_error" };
        json!({"error": {"message": self.message, "type": kind, "param": null, "code": self.code.name()}})
    }

    /// Blames a file of the checkpoint. `fault` completes a sentence that starts with its name.
    pub(crate) fn in_file(file: &str, fault: impl std::fmt::Display) -> Self {
        ErrorCode::InvalidCheckpoint.with(format!("{file} {fault}"))
    }
}

impl From<ocellus_chat::Error> for Error {
    fn from(error: ocellus_chat::Error) -> Self {
        let code = match error {
            ocellus_chat::Error::Request(_) => ErrorCode::InvalidRequest,
            ocellus_chat::Error::Unsupported(_) => ErrorCode::UnsupportedParameter,
            ocellus_chat::Error::Picture(_) => ErrorCode::InvalidImage,
            ocellus_chat::Error::TooLong(_) => ErrorCode::ContextLengthExceeded,
            ocellus_chat::Error::Checkpoint(_) => ErrorCode::InvalidCheckpoint,
        };
        code.with(error.to_string())
    }
}

impl From<ocellus_plan::Error> for Error {
    fn from(error: ocellus_plan::Error) -> Self {
        use ocellus_plan::Error::*;
        let code = match error {
            OutOfMemory => {
                return ErrorCode::OutOfMemory.with(format!("{error}; use a smaller context, or quantize to q4"));
            }
            NoDevice(_) => ErrorCode::NoAdapter,
            InvalidTuning(_) => ErrorCode::InvalidRequest,
            TooLarge { .. } => ErrorCode::TooLarge,
            Lost(_) | Crashed(_) => ErrorCode::DeviceLost,
            Rejected(_) | WrongValues(_) => ErrorCode::GpuFailure,
            Stopped => ErrorCode::Aborted,
        };
        code.with(error.to_string())
    }
}
