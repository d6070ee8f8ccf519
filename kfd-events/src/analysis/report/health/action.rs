//! The actions that a verdict on a GPU can ask for.

/// What an operator should do about a GPU. Greater is worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum Action {
    None,
    Unknown,
    Reboot,
    Service,
}

impl Action {
    pub const ALL: [Self; 4] = [Self::None, Self::Unknown, Self::Reboot, Self::Service];

    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Unknown => "unknown",
            Self::Reboot => "reboot",
            Self::Service => "service",
        }
    }
}
