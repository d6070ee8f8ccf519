//! What a run was made under.

use std::collections::BTreeMap;

use crate::analysis::summary::digest::Digest;

/// The settings of one input's host, and its variables.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Conditions {
    settings: BTreeMap<String, String>,
}

impl Conditions {
    pub(crate) fn of(digest: &Digest) -> Self {
        Self { settings: digest.header().environment.iter().cloned().collect() }
    }
}
