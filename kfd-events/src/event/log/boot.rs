//! Which host, and which of its boots, a line of a saved log is from.

use std::sync::Arc;

/// One boot of one host. Times, pids and PCI addresses compare only within one.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Boot {
    pub(crate) host: Option<Host>,
    /// How many restarts of that host the log has shown before.
    pub(crate) number: u32,
}

impl Boot {
    /// The name by which hosts are compared. `of_input` is the name in the input's header. The domain is
    /// left out, because the journal has none.
    pub(crate) fn short_host<'a>(&'a self, of_input: Option<&'a str>) -> Option<&'a str> {
        let name = self.host.as_ref().map_or(of_input, Host::name)?;
        name.split('.').next().filter(|first| first.parse::<u8>().is_err()).or(Some(name))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Host {
    Name(Arc<str>),
    /// A pod, container or file in front of the line. It tells hosts apart, but is not their name.
    Label(Arc<str>),
}

impl Host {
    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Name(text) | Self::Label(text) => text,
        }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        matches!(self, Self::Name(_)).then(|| self.as_str())
    }
}
