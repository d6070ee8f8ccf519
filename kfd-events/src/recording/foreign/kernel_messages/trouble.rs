//! Judges a line of the driver's that no row knows. The level that it was logged at is no guide: most
//! saved logs lack it, and the driver logs many failures as mere information.

use crate::event::log::Unexplained;

/// A word that starts with one of these is a sign of trouble.
const TROUBLE_STEMS: &str = "\
    abnormal abort beyond blocked bogus broken bug busy cannot cant conflict corrupt couldn crash dead \
    denied duplicate emergency empty err exceed exhaust expected expired fail fatal fault forbid greater \
    halt hang hung illegal inconsistent incorrect insufficient invalid kill larger leak lockup lose lost \
    malform mismatch missing outside overflow overrun panic partial poison problem refus reject reset \
    sigbus sigsegv sigterm stuck timed timeout truncat trying unable unaligned unavail uncorrect underflow \
    unexpect unhandl unknown unmatch unrecogn unrecover unsuccess unsupport violat warn wedge wrong";
/// So is each of these as a whole word.
const TROUBLE_WORDS: &str = "\
    again already bad but fed full less must never no none not null only oom out over should still too \
    without";
/// A sign of trouble anywhere in a line, even inside a name.
const TROUBLE_INSIDE: &[&str] = &[
    "fail",
    "error",
    "invalid param",
    "n't",
    "!!",
    "smu: i'm",
    "smu: response",
    "func returns",
    "is zero",
    "mask is 0",
    "unmapped memory",
    "ring_buffer_start",
    "[grbm_cntl=",
];

/// Healthy hosts print these, although they look like trouble.
const HARMLESS: &[&str] = &[
    "ta ucode is not available",
    "smu driver if version not matched",
    "tmz) feature not supported",
    "ecc is not presented",
    "crat table not found",
    "crat table is null",
    "ignoring acpi crat",
    "runtime pm not available",
    "no suitable runtime pm",
    "pcie atomic ops is not supported",
    "io link not available",
    "shares vm invalidation engine",
    "optional firmware",
    "was not implemented",
    "built without",
    "gecc ",
    "psp mode1 reset",
    "gpu smu mode1 reset",
    "no user action is needed",
    "module verification failed",
    "can't assign",
    "failed to assign",
    "no space for",
    "not enough pci address space for a large bar",
    "pcie gen 2 link speeds already",
    "pcie gen 3 link speeds already",
    "capping gtt to",
    "mtype_cc not supported",
    "is not supported by the chipset",
    "overdrive is enabled",
    "will use psp to load",
    "noretry",
    "cannot find any crtc or sizes",
    "no compatible format found",
    "planes with drm panic",
    "unsupported suspend state",
    "invalid pci rom header signature",
    "no more image in the pci rom",
    "vgaarb:",
    "securedisplay",
    "bios signature incorrect",
    "srat table not found",
    "no pm mode for runtime pm",
    "psp runtime database",
    "unknown parameter '",
    "legacy kernel without",
    "because of prt request",
    "lr compute workaround",
    "runtime irq mapping",
    "unsupported power profile mode",
    "mode validation warning",
    "alt mode has timed out",
    "enabling link",
    "link_enc",
    "link training",
];

/// The words of the display's code, whose complaints do not touch compute work. `#` is any digits.
const DISPLAY_WORDS: &str = "\
    atif aux backlight connector crtc dal dc dce# dcn# ddc display dm dmcu dmcub dml# dmub dp dpcd dpia dsc \
    edid edp hdcp hdmi hpd hubp# lttpr mpc# mst optc# otg psr vblank";

/// The power controller also serves the display, and its failures concern the whole GPU.
const POWER_WORDS: [&str; 5] = ["smc", "smu", "dpm", "vddc", "ac"];

/// The driver prints these along with a failure that has a row of its own.
const SIDE_EFFECTS: &[&str] = &[
    "failed to export smu",
    "failed to read reg",
    "failed to write reg",
    "failed to reg_write_reg_wait",
    "failed to quiesce",
    "failed to unmap legacy queue",
    "failed to initialize parser",
    "failed to write eeprom",
    "failed to evict process",
    "pin failed",
    "is hung!",
    "ring reset",
    "asic reset failed",
    "coredump",
    "protection_fault",
    "vm fault (",
    "pci error: ",
    "msg_reg: ",
    "no pasid in kfd interrupt",
    "error address(pa)",
];
const ERROR_RECORDS: [&str; 5] = [
    "[hardware error]",
    "error status/mask",
    "accelerator check architecture",
    "error of this agent",
    "(first)",
];

/// `None` if the line is harmless.
pub(super) fn judge(line: &[u8]) -> Option<Unexplained> {
    let line = String::from_utf8_lossy(line).to_ascii_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| line.contains(phrase));
    if has_any(HARMLESS) || is_about_the_display(&line) {
        None
    } else if has_any(&ERROR_RECORDS) {
        Some(Unexplained::ErrorRecord)
    } else if has_any(SIDE_EFFECTS) {
        Some(Unexplained::SideEffect)
    } else {
        (has_any(TROUBLE_INSIDE) || words(&line).any(is_trouble)).then_some(Unexplained::Unknown)
    }
}

/// A display that has frozen is no harmless complaint, and says that something `timed out`.
pub(super) fn is_about_the_display(text: &str) -> bool {
    let fits = |known: &str, word: &str| match known.strip_suffix('#') {
        Some(stem) => word.trim_end_matches(|c: char| c.is_ascii_digit()) == stem,
        None => known == word,
    };
    let is_display = |word: &str| DISPLAY_WORDS.split(' ').any(|known| fits(known, word));
    // `dc` is also a byte in hexadecimal, as in a PCI address.
    let names = text.split(' ').filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    (text.contains("reg_wait timeout") || names.flat_map(words).any(is_display))
        && !text.contains("timed out")
        && !words(text).any(|word| POWER_WORDS.contains(&word))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

fn is_trouble(word: &str) -> bool {
    TROUBLE_STEMS.split(' ').any(|stem| word.starts_with(stem))
        || TROUBLE_WORDS.split(' ').any(|known| known == word)
}
