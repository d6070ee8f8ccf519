//! Where `serve` listens.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, SockaddrIn6, bind, listen, setsockopt, socket,
    sockopt,
};

#[derive(Debug, Clone, Copy)]
pub enum Address {
    One(SocketAddr),
    /// A port on every interface, for IPv4 and IPv6.
    Every(u16),
}

impl Address {
    /// Names are not looked up, which a static binary cannot do safely.
    pub fn parse(text: &str) -> Result<Self, String> {
        let address = match text.rsplit_once(':').unwrap_or(("localhost", text)) {
            ("localhost", port) => {
                port.parse().ok().map(|port| Self::One((Ipv4Addr::LOCALHOST, port).into()))
            }
            ("", port) => port.parse().ok().map(Self::Every),
            _ => text.parse().ok().map(Self::One),
        };
        address.ok_or_else(|| "give an IP address and a port, such as 127.0.0.1:9863".into())
    }

    pub fn listen(self) -> io::Result<TcpListener> {
        match self {
            Self::One(address) => TcpListener::bind(address),
            Self::Every(port) => match listen_on_both(port) {
                // The kernel was started without IPv6.
                Err(Errno::EAFNOSUPPORT) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)),
                listener => Ok(listener?),
            },
        }
    }
}

/// A host's `net.ipv6.bindv6only` would otherwise shut IPv4 out.
fn listen_on_both(port: u16) -> nix::Result<TcpListener> {
    let listener = socket(AddressFamily::Inet6, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    setsockopt(&listener, sockopt::ReuseAddr, &true)?;
    setsockopt(&listener, sockopt::Ipv6V6Only, &false)?;
    bind(
        listener.as_raw_fd(),
        &SockaddrIn6::from(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, port, 0, 0)),
    )?;
    listen(&listener, Backlog::MAXCONN)?;
    Ok(listener.into())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(address) => address.fmt(f),
            Self::Every(port) => write!(f, ":{port}"),
        }
    }
}
