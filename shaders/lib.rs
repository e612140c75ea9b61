//! The WGSL kernels, and the preprocessor that fills in the parameters of one.
//!
//! A kernel is plain WGSL plus:
//!
//! | Syntax | Meaning |
//! |---|---|
//! | `#include FILE` | Inserts another file of this folder |
//! | `#if NAME`, `#if !NAME`, `#else`, `#endif` | Keeps lines when the parameter is on, or off |
//! | `#for i in NAME`, `#endfor` | Repeats lines with `$i` counting from 0 |
//! | `$NAME` | A word parameter |
//! | `@bind var<…> name: T;` | A buffer, bound by its name |
//!
//! Number parameters become WGSL constants. `enable` and `requires` lines move to the top. The parameter
//! `BROWSER` is always there.

mod comments;
mod expand;

use std::collections::BTreeMap;

macro_rules! files {
    ($($path:literal,)*) => {
        &[$({
            const TEXT: &[u8] = include_bytes!(concat!($path, ".wgsl"));
            const LENGTH: usize = comments::copy_code(TEXT, &mut [0; TEXT.len()]);
            const CODE: [u8; LENGTH] = comments::code_of(TEXT);
            ($path, comments::as_text(&CODE))
        },)*]
    };
}

/// Every WGSL file, by its path without the extension. It has lost its comments.
pub const FILES: &[(&str, &str)] = files![
    "attention/cache",
    "attention/decode",
    "attention/flash",
    "attention/flash_unstaged",
    "attention/merge",
    "attention/octets",
    "attention/prepare",
    "attention/rows",
    "attention/splits",
    "attention/team_memory",
    "attention/team_subgroups",
    "attention/window",
    "ceiling",
    "common/activations",
    "common/halves",
    "common/main",
    "common/nibbles",
    "common/scramble",
    "common/spans",
    "common/sums",
    "common/weights",
    "embed",
    "formats/bf16",
    "formats/f16",
    "formats/f32",
    "formats/q4",
    "formats/q5",
    "formats/q6",
    "formats/q8",
    "linear/block_floats",
    "linear/block_integers",
    "linear/common",
    "linear/input_f16",
    "linear/input_f32",
    "linear/input_int8",
    "linear/matmul",
    "linear/matrices",
    "linear/matvec",
    "linear/operands",
    "linear/store",
    "linear/store_cache",
    "linear/store_gated",
    "linear/store_qkv",
    "linear/tiles_float",
    "linear/tiles_int8",
    "linear/tiles_none",
    "map",
    "noise",
    "norm",
    "picture/patches",
    "picture/resize",
    "recurrent/convolve",
    "recurrent/delta",
    "sampling/common",
    "sampling/count",
    "sampling/draw",
    "sampling/pick",
    "sampling/scan",
    "sampling/search",
    "scales/nested",
    "scales/none",
    "scales/plain",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Value {
    Flag(bool),
    Number(u32),
    /// The bits of an `f32`.
    Real(u32),
    Word(&'static str),
}

/// A kernel with values for its parameters. Equal keys share a pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelKey {
    kernel: &'static str,
    parameters: BTreeMap<&'static str, Value>,
}

impl KernelKey {
    /// Starts a key for the kernel at `kernel`, a path in [`FILES`].
    pub fn of(kernel: &'static str) -> Self {
        Self { kernel, parameters: BTreeMap::new() }
    }

    /// The kernel's path.
    pub fn kernel(&self) -> &'static str {
        self.kernel
    }

    /// The value of a number or word parameter, for people.
    pub fn show(&self, name: &str) -> Option<String> {
        match self.parameters.get(name)? {
            Value::Number(number) => Some(number.to_string()),
            Value::Word(word) => Some((*word).to_owned()),
            _ => None,
        }
    }

    /// Whether a parameter for `#if` is there, and on.
    pub fn is_on(&self, name: &str) -> bool {
        self.parameters.get(name) == Some(&Value::Flag(true))
    }

    /// Sets a parameter for `#if`.
    pub fn flag(self, name: &'static str, on: bool) -> Self {
        self.with(name, Value::Flag(on))
    }

    /// Sets a `u32` constant, which `#for` can count to.
    pub fn number(self, name: &'static str, value: u32) -> Self {
        self.with(name, Value::Number(value))
    }

    /// Sets a finite `f32` constant.
    pub fn real(self, name: &'static str, value: f32) -> Self {
        self.with(name, Value::Real(value.to_bits()))
    }

    /// Sets the text of `$name`.
    pub fn word(self, name: &'static str, value: &'static str) -> Self {
        self.with(name, Value::Word(value))
    }

    fn with(mut self, name: &'static str, value: Value) -> Self {
        self.parameters.insert(name, value);
        self
    }

    /// Expands the kernel to standard WGSL.
    ///
    /// # Panics
    /// If the kernel uses a file or parameter that does not exist. No outside input decides that.
    pub fn expand(&self) -> Shader {
        expand::expand(&self.clone().flag("BROWSER", cfg!(target_arch = "wasm32")))
    }
}

/// Standard WGSL whose entry point is `main`.
#[derive(Clone, Debug, Default)]
pub struct Shader {
    /// The source text.
    pub source: String,
    /// The name and access of each buffer in bind group 0, in binding order.
    pub bindings: Vec<(String, Access)>,
}

/// How a kernel uses a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// `var<uniform>`
    Uniform,
    /// `var<storage>`
    Read,
    /// `var<storage, read_write>`
    ReadWrite,
}
