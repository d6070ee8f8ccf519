//! The reasons for throttling.

use std::borrow::Cow;

use super::driver_version::DriverVersion;

/// Why a device is throttled: the driver's `SMU_THROTTLER_*` bits, the same on every GPU.
///
/// Before Linux 5.15 the bits were the firmware's own, so from such a driver every bit is unknown.
///
/// ```
/// let reasons = kfd_events::ThrottleReasons::from_bits(0x10_0000_0002);
/// assert_eq!(reasons.names().collect::<Vec<_>>(), ["ppt1", "temp_hotspot"]);
/// assert!(reasons.is_power() && reasons.is_thermal());
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct ThrottleReasons {
    bits: u64,
    are_the_firmwares: bool,
}

/// Runs of consecutive bits, each with the number of its first.
#[rustfmt::skip]
const NAMES: [(u32, &[&str]); 4] = [
    (0, &["ppt0", "ppt1", "ppt2", "ppt3", "spl", "fppt", "sppt", "sppt_apu"]),
    (16, &["tdc_gfx", "tdc_soc", "tdc_mem", "tdc_vdd", "tdc_cvip", "edc_cpu", "edc_gfx", "apcc"]),
    (32, &["temp_gpu", "temp_core", "temp_mem", "temp_edge", "temp_hotspot", "temp_soc",
           "temp_vr_gfx", "temp_vr_soc", "temp_vr_mem0", "temp_vr_mem1", "temp_liquid0",
           "temp_liquid1", "vrhot0", "vrhot1", "prochot_cpu", "prochot_gfx"]),
    (56, &["ppm", "fit"]),
];

impl ThrottleReasons {
    /// Wraps the driver's bitmask, unknown bits included.
    pub const fn from_bits(bits: u64) -> Self {
        Self { bits, are_the_firmwares: false }
    }

    /// The same bits, as `driver` means them.
    pub(crate) fn of_driver(self, driver: DriverVersion) -> Self {
        Self { are_the_firmwares: !driver.has_throttle_reasons(), ..self }
    }

    const fn named_bits(self) -> u64 {
        if self.are_the_firmwares { 0 } else { self.bits }
    }

    /// The driver's bitmask. MI100 and MI200 can send 0.
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// Whether a limit on power or current was reached.
    pub const fn is_power(self) -> bool {
        self.named_bits() & 0x00ff_00ff != 0
    }

    /// Whether a limit on temperature was reached.
    pub const fn is_thermal(self) -> bool {
        self.named_bits() & 0xffff << 32 != 0
    }

    /// The name of each bit that is set, lowest first; `unknown_N` for a bit N that has none.
    pub fn names(self) -> impl Iterator<Item = Cow<'static, str>> {
        (0..u64::BITS).filter(move |bit| self.bits >> bit & 1 == 1).map(move |bit| {
            NAMES
                .iter()
                .find_map(|(first, names)| names.get(bit.checked_sub(*first)? as usize))
                .filter(|_| !self.are_the_firmwares)
                .map_or_else(|| format!("unknown_{bit}").into(), |&name| name.into())
        })
    }
}
