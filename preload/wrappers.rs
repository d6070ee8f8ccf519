//! The C library's `open` functions, wrapped.
//!
//! `open` and `openat` are variadic. On the supported architectures a variadic integer is passed
//! as a named one is, so the wrappers always take a mode and pass it on, whether or not it is used.
//! A cancelled thread unwinds through them, so they must hold nothing that has to be dropped.

use core::ffi::{c_char, c_int, c_long, c_uint, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use crate::sys::AT_FDCWD;
use crate::{device, handshake, imports, numbers};

type Path = *const c_char;
type Open = unsafe extern "C" fn(Path, c_int, ...) -> c_int;
type OpenAt = unsafe extern "C" fn(c_int, Path, c_int, ...) -> c_int;
type CheckedOpen = unsafe extern "C" fn(Path, c_int) -> c_int;
type CheckedOpenAt = unsafe extern "C" fn(c_int, Path, c_int) -> c_int;

static IS_CONSTRUCTED: AtomicBool = AtomicBool::new(false);

/// Each line gives a wrapper, the type of the function that it wraps, and the arguments of the
/// `openat` system call that stands in when that function is not known.
macro_rules! wrappers {
    ($($name:ident($($argument:ident: $type:ty),*): $wrapped:ty
        = ($folder:expr, $path:expr, $flags:expr, $mode:expr);)*) => {
        struct Wrapped {
            $($name: AtomicPtr<c_void>,)*
        }

        static WRAPPED: Wrapped = Wrapped { $($name: AtomicPtr::new(core::ptr::null_mut()),)* };

        /// Only the constructor calls this. An allocator may call `open` while it starts up, so a
        /// look-up on first use could deadlock.
        pub fn find_wrapped_functions() {
            $(
                let name = concat!(stringify!($name), "\0").as_ptr().cast();
                // SAFETY: the name ends with a NUL, and this is the constructor.
                WRAPPED.$name.store(unsafe { imports::next_definition(name) }, Ordering::Relaxed);
            )*
            IS_CONSTRUCTED.store(true, Ordering::Relaxed);
        }

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                let wrapped = WRAPPED.$name.load(Ordering::Relaxed);
                // SAFETY: the pointer is null or the function of this name, and gets the caller's
                // arguments. A path that could be opened is a C string.
                unsafe {
                    let opened = match transmute::<*mut c_void, Option<$wrapped>>(wrapped) {
                        Some(wrapped) => wrapped($($argument),*),
                        None => open_by_system_call($folder, $path, $flags, $mode),
                    };
                    if opened >= 0 && device::has_its_name($path) {
                        announce(opened, $flags);
                    }
                    opened
                }
            }
        )*
    };
}

wrappers! {
    open(path: Path, flags: c_int, mode: c_uint): Open = (AT_FDCWD, path, flags, mode);
    open64(path: Path, flags: c_int, mode: c_uint): Open = (AT_FDCWD, path, flags, mode);
    openat(at: c_int, path: Path, flags: c_int, mode: c_uint): OpenAt = (at, path, flags, mode);
    openat64(at: c_int, path: Path, flags: c_int, mode: c_uint): OpenAt = (at, path, flags, mode);
    __open_2(path: Path, flags: c_int): CheckedOpen = (AT_FDCWD, path, flags, 0);
    __open64_2(path: Path, flags: c_int): CheckedOpen = (AT_FDCWD, path, flags, 0);
    __openat_2(at: c_int, path: Path, flags: c_int): CheckedOpenAt = (at, path, flags, 0);
    __openat64_2(at: c_int, path: Path, flags: c_int): CheckedOpenAt = (at, path, flags, 0);
}

/// Sets `errno` on failure, as `open` does.
#[cold]
fn open_by_system_call(folder: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int {
    let [number, folder, flags, mode] =
        [numbers::OPENAT as c_long, folder.into(), flags.into(), mode.into()];
    // SAFETY: the kernel checks the path's address, and ignores a mode that the flags do not need.
    let open = || unsafe { imports::syscall(number, folder, path, flags, mode) } as c_int;
    // The thread library may not be ready before the constructor has run.
    if IS_CONSTRUCTED.load(Ordering::Relaxed) { imports::cancellable(open) } else { open() }
}

/// This is kept out of line, so that opening any other file needs no large stack frame.
#[cold]
#[inline(never)]
fn announce(opened: c_int, flags: c_int) {
    const O_PATH: c_int = 0o10000000;
    let errno = imports::errno();
    if flags & O_PATH == 0 && device::is_open_as(opened) {
        // The job goes on whatever happens. The watcher notices a process that it has missed.
        let _ = handshake::serve_watcher(opened);
    }
    imports::set_errno(errno);
}
