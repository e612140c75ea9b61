//! Telling a GPU's maker and generation, which decide the kernels that it starts with.
//!
//! Generations are listed by what lacks a feature, so that a GPU newer than this file counts as having it.

/// Who designed a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// Radeon, and Samsung's Xclipse, which is a Radeon design.
    Amd,
    /// The GPUs of Apple silicon.
    Apple,
    /// Mali.
    Arm,
    /// Intel's integrated GPUs, and Arc.
    Intel,
    /// GeForce and its relatives.
    Nvidia,
    /// Adreno.
    Qualcomm,
}

impl Vendor {
    /// Every vendor.
    pub const ALL: [Self; 6] = [Self::Amd, Self::Apple, Self::Arm, Self::Intel, Self::Nvidia, Self::Qualcomm];

    /// Its name in a tuning, and in a browser's `GPUAdapterInfo`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd => "amd",
            Self::Apple => "apple",
            Self::Arm => "arm",
            Self::Intel => "intel",
            Self::Nvidia => "nvidia",
            Self::Qualcomm => "qualcomm",
        }
    }
}

/// What is known of a GPU's design.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Architecture {
    /// Absent where the platform hides it, and for makers that have no entry here.
    pub vendor: Option<Vendor>,
    /// Whether it multiplies and adds four pairs of signed bytes in one instruction.
    pub dot_products: bool,
}

impl Architecture {
    /// From a native adapter's PCI ids and its name. Metal gives no ids.
    pub fn of_device(vendor_id: u32, device_id: u32, name: &str) -> Self {
        let vendor = match vendor_id {
            0x1002 | 0x144d => Vendor::Amd,
            0x13b5 => Vendor::Arm,
            0x8086 => Vendor::Intel,
            0x10de => Vendor::Nvidia,
            _ if name.contains("Adreno") => Vendor::Qualcomm,
            _ if name.starts_with("Apple") => Vendor::Apple,
            _ if name.starts_with("AMD") => Vendor::Amd,
            _ if name.starts_with("Intel") => Vendor::Intel,
            _ => return Self::default(),
        };
        let dot_products = match vendor {
            Vendor::Amd => amd_has_dot_products(device_id),
            Vendor::Apple => false,
            // From Valhall on. The generation is in the highest bits.
            Vendor::Arm => device_id >= 0x9000_0000,
            Vendor::Intel => intel_has_dot_products(device_id),
            // From Pascal on. The ids of Tegra, whose older chips lack them, have more than 16 bits.
            Vendor::Nvidia => (0x1b00..=0xffff).contains(&device_id),
            // The Adreno 740 still multiplies only unsigned bytes so.
            Vendor::Qualcomm => name.split(' ').any(|word| word.parse().is_ok_and(|model: u32| model >= 800)),
        };
        Self { vendor: Some(vendor), dot_products }
    }

    /// From the `vendor` and `architecture` of a browser's `GPUAdapterInfo`. Either may be empty.
    pub fn of_browser(vendor: &str, architecture: &str) -> Self {
        let vendor = if vendor == "samsung" { "amd" } else { vendor };
        let Some(vendor) = Vendor::ALL.into_iter().find(|known| known.name() == vendor) else {
            return Self::default();
        };
        let without: &[&str] = match vendor {
            Vendor::Amd => &["gcn", "rdna-1"],
            Vendor::Apple => return Self { vendor: Some(vendor), dot_products: false },
            Vendor::Arm => &["midgard", "bifrost"],
            Vendor::Intel => &["gen-7", "gen-8", "gen-9", "gen-11"],
            Vendor::Nvidia => &["fermi", "kepler", "maxwell"],
            Vendor::Qualcomm => &["adreno-4", "adreno-5", "adreno-6", "adreno-7"],
        };
        let dot_products = !architecture.is_empty() && !without.iter().any(|old| architecture.starts_with(old));
        Self { vendor: Some(vendor), dot_products }
    }
}

/// Vega 20 has them, and all from RDNA on except Navi 10.
fn amd_has_dot_products(device_id: u32) -> bool {
    match device_id {
        0x66a0..=0x66af => true,
        // No id, then GCN's cards and Navi 10.
        0 | 0x6600..=0x731f => false,
        // GCN in processors: Kaveri, Kabini to Stoney, Raven to Barcelo, and Renoir to Lucienne.
        0x1300..=0x131f | 0x9830..=0x98ef | 0x15d8..=0x15ff | 0x1636 | 0x1638 | 0x164c => false,
        _ => true,
    }
}

/// All from Gen12, the first Xe, on have them. The high byte of the id names the chip.
fn intel_has_dot_products(device_id: u32) -> bool {
    const GEN_7_AND_8: [u32; 7] = [0x01, 0x04, 0x0a, 0x0d, 0x0f, 0x16, 0x22];
    const GEN_9_AND_11: [u32; 10] = [0x19, 0x31, 0x3e, 0x59, 0x5a, 0x87, 0x9b, 0x45, 0x4e, 0x8a];
    let chip = device_id >> 8;
    chip != 0 && !GEN_7_AND_8.contains(&chip) && !GEN_9_AND_11.contains(&chip)
}

#[cfg(test)]
mod tests {
    use super::Vendor::*;
    use super::*;

    #[test]
    fn native_adapters_are_told_apart() {
        for (vendor_id, device_id, name, vendor, dot_products) in [
            (0x1002, 0x73bf, "AMD Radeon RX 6800 (RADV NAVI21)", Some(Amd), true),
            (0x1002, 0x731f, "AMD Radeon RX 5700 XT", Some(Amd), false),
            (0x1002, 0x15d8, "AMD Radeon Vega 8 Graphics", Some(Amd), false),
            (0x1002, 0x15bf, "AMD Radeon 780M", Some(Amd), true),
            (0, 0, "AMD Radeon Pro 5500M", Some(Amd), false),
            (0x10de, 0x13c2, "NVIDIA GeForce GTX 970", Some(Nvidia), false),
            (0x10de, 0x2330, "NVIDIA H100 80GB HBM3", Some(Nvidia), true),
            (0x8086, 0x5917, "Intel(R) UHD Graphics 620", Some(Intel), false),
            (0x8086, 0x9a49, "Intel(R) Iris(R) Xe Graphics", Some(Intel), true),
            (0, 0, "Apple M2 Pro", Some(Apple), false),
            (0x5143, 0x4405_0001, "Adreno (TM) 830", Some(Qualcomm), true),
            (0x5143, 0x4305_0a01, "Turnip Adreno (TM) 740", Some(Qualcomm), false),
            (0x1_0005, 0, "llvmpipe (LLVM 21.1.0, 256 bits)", None, false),
        ] {
            let found = Architecture::of_device(vendor_id, device_id, name);
            assert_eq!(found, Architecture { vendor, dot_products }, "{name}");
        }
    }

    #[test]
    fn a_browser_that_hides_the_generation_promises_no_dot_products() {
        for (name, generation, vendor, dot_products) in [
            ("amd", "rdna-2", Some(Amd), true),
            ("amd", "gcn-5", Some(Amd), false),
            ("intel", "gen-12lp", Some(Intel), true),
            ("intel", "gen-11", Some(Intel), false),
            ("nvidia", "lovelace", Some(Nvidia), true),
            ("nvidia", "", Some(Nvidia), false),
            ("apple", "metal-3", Some(Apple), false),
            ("", "", None, false),
        ] {
            assert_eq!(Architecture::of_browser(name, generation), Architecture { vendor, dot_products }, "{name}");
        }
    }
}
