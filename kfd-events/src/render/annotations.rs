//! What only a report's caller can add to it.

use crate::analysis::track::blind_spot::BlindSpot;

/// The parts of a report that name the caller's own commands and options.
///
/// In a text of advice, a line that starts with `$ ` is a command.
#[derive(Debug, Clone)]
pub struct Annotations {
    /// How to see what a blind spot hides.
    pub advice: fn(BlindSpot) -> Option<String>,
    /// A sentence for each limit that was exceeded or could not be proved.
    pub failed_limits: Vec<String>,
    /// The advice at the very end, such as how to test a remedy.
    pub next_steps: Option<String>,
}

impl Default for Annotations {
    fn default() -> Self {
        Self { advice: |_| None, failed_limits: Vec::new(), next_steps: None }
    }
}
