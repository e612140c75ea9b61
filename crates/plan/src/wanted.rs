//! The device that a user asks for.

/// What a model runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A hardware GPU if there is one, and else the CPU. With a tuning, it is `Gpu`.
    #[default]
    Auto,
    /// Any GPU adapter, even one that the CPU emulates.
    Gpu,
    /// The CPU.
    Cpu,
}

impl std::str::FromStr for DeviceKind {
    type Err = String;

    fn from_str(name: &str) -> std::result::Result<Self, String> {
        match name {
            "auto" => Ok(Self::Auto),
            "gpu" => Ok(Self::Gpu),
            "cpu" => Ok(Self::Cpu),
            _ => Err(format!("device must be auto, gpu or cpu, not {name:.100?}")),
        }
    }
}

/// What the user's options say about the device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted<'a> {
    /// Its kind.
    pub kind: DeviceKind,
    /// The CPU's threads. By default there is one for each core.
    pub threads: Option<u32>,
    /// The option of this name.
    pub tuning: &'a str,
}
