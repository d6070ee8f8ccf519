//! How to run this tool as root.

/// sudo has a PATH of its own, which lacks the folders that pip and cargo install into.
pub const SUDO_KFD_WATCH: &str = r#"sudo "$(command -v kfd-watch)""#;
