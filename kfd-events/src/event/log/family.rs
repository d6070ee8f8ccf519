//! What a log shows of a GPU's architecture.

/// The architectures whose names start with one of these. An empty list stands for a GPU that is
/// none of those in [`DEVICE_IDS`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Family(&'static [&'static str]);

/// The PCI device ids of each architecture, from libdrm's `amdgpu.ids`.
const DEVICE_IDS: &[(Family, &[u16])] = &[
    (Family(&["gfx908"]), &[0x738c]),
    (Family(&["gfx90a"]), &[0x7408, 0x740c, 0x740f]),
    (Family(&["gfx942"]), &[0x74a0, 0x74a1, 0x74a2, 0x74a5, 0x74a9, 0x74b5, 0x74b6, 0x74bd]),
    (Family(&["gfx950"]), &[0x75a0, 0x75a3, 0x75b0, 0x75b3]),
    (Family(&["gfx1100"]), &[0x7448, 0x7449, 0x744a, 0x744b, 0x744c, 0x745e]),
    (Family(&["gfx1103"]), &[0x15bf, 0x15c8, 0x1900, 0x1901]),
    (Family(&["gfx1150"]), &[0x150e]),
    (Family(&["gfx1151"]), &[0x1586]),
    (Family(&["gfx1200"]), &[0x7590]),
    (Family(&["gfx1201"]), &[0x7550, 0x7551]),
];

/// Words that only the code for some architectures prints, the most telling first.
const MARKERS: &[(Family, &[&str])] = &[
    (Family(&["gfx94", "gfx95"]), &["die AID", "gfx_v9_4_3", "ACA ", "aca entry"]),
    (Family(&["gfx9"]), &["gfx_v9_", "gmc_v9_", " VM_L2_PROTECTION"]),
    (Family(&["gfx10"]), &["gfx_v10_", "gmc_v10_"]),
    (Family(&["gfx11"]), &["gfx_v11_", "gmc_v11_", "mes_v11_"]),
    (Family(&["gfx12"]), &["gfx_v12_", "gmc_v12_", "mes_v12_"]),
    (Family(&["gfx10", "gfx11", "gfx12"]), &["GCVM_L2_PROTECTION"]),
];

impl Family {
    pub(crate) fn of_device(id: u16) -> Self {
        DEVICE_IDS.iter().find(|(_, ids)| ids.contains(&id)).map_or(Self(&[]), |row| row.0)
    }

    /// The family that these lines of the driver's show, if they show one.
    pub(crate) fn shown_by(lines: &[Vec<u8>]) -> Option<Self> {
        let text = String::from_utf8_lossy(&lines.join(&b'\n')).into_owned();
        MARKERS
            .iter()
            .find(|(_, words)| words.iter().any(|word| text.contains(word)))
            .map(|row| row.0)
    }

    pub(crate) fn includes(self, gfx: &str) -> bool {
        self.0.iter().any(|start| gfx.starts_with(start))
    }

    /// The architecture, if the family has only one.
    pub(crate) fn gfx(self) -> Option<&'static str> {
        DEVICE_IDS.iter().any(|row| row.0 == self).then(|| self.0[0])
    }

    /// Whether it came from a device id, and so says more than any marker does.
    pub(crate) fn is_exact(self) -> bool {
        self.0.is_empty() || self.gfx().is_some()
    }
}
