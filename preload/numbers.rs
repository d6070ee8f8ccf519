//! The kernel's numbers that differ between architectures.

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "riscv64",
        target_arch = "powerpc64"
    )
)))]
compile_error!("the system calls of this architecture are not listed");

/// AArch64 and RISC-V share the kernel's generic numbers.
const fn pick(x86_64: usize, generic: usize, powerpc64: usize) -> usize {
    if cfg!(target_arch = "x86_64") {
        x86_64
    } else if cfg!(target_arch = "powerpc64") {
        powerpc64
    } else {
        generic
    }
}

pub const CAPGET: usize = pick(125, 90, 183);
pub const CAPSET: usize = pick(126, 91, 184);
pub const CLOCK_GETTIME: usize = pick(228, 113, 246);
pub const CLOSE: usize = pick(3, 57, 6);
pub const CONNECT: usize = pick(42, 203, 328);
pub const FCNTL: usize = pick(72, 25, 55);
pub const GETRESUID: usize = pick(118, 148, 165);
pub const GETSOCKOPT: usize = pick(55, 209, 340);
pub const IOCTL: usize = pick(16, 29, 54);
pub const NEWFSTATAT: usize = pick(262, 79, 291);
pub const OPENAT: usize = pick(257, 56, 286);
pub const PPOLL: usize = pick(271, 73, 281);
pub const READ: usize = pick(0, 63, 3);
pub const RECVFROM: usize = pick(45, 207, 337);
pub const RT_SIGPROCMASK: usize = pick(14, 135, 174);
pub const SENDMSG: usize = pick(46, 211, 341);
pub const SOCKET: usize = pick(41, 198, 326);

pub const SO_PEERCRED: usize = pick(17, 17, 21);
