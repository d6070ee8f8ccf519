//! Memory that is lent to C until it is freed.

use std::any::Any;
use std::ffi::c_char;

use crate::boundary::guard;
use crate::status::KFD_EVENTS_OK;

/// Keeps alive what a result's pointers point to.
#[derive(Default)]
pub(crate) struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    pub(crate) fn array<T: 'static>(&mut self, values: Vec<T>) -> *const T {
        if values.is_empty() {
            return std::ptr::null();
        }
        // Moving a `Vec` leaves its elements where they are.
        let first = values.as_ptr();
        self.0.push(Box::new(values));
        first
    }

    pub(crate) fn one<T: 'static>(&mut self, value: T) -> *const T {
        self.array(vec![value])
    }

    /// A copy with a NUL after it.
    pub(crate) fn string(&mut self, bytes: impl AsRef<[u8]>) -> *const c_char {
        self.array([bytes.as_ref(), &[0]].concat()).cast()
    }
}

/// C is given a pointer to `view`, which is also one to the whole.
#[repr(C)]
pub(crate) struct Owned<View, Source> {
    pub(crate) view: View,
    pub(crate) source: Source,
    pub(crate) arena: Arena,
}

impl<View, Source> Owned<View, Source> {
    pub(crate) fn new(source: Source, view: impl FnOnce(&Source, &mut Arena) -> View) -> Self {
        let mut arena = Arena::default();
        Self { view: view(&source, &mut arena), source, arena }
    }

    pub(crate) fn lend(self) -> *const View {
        Box::into_raw(Box::new(self)).cast()
    }

    /// # Safety
    /// `view` is null, or came from this type's [`lend`](Self::lend) and is not freed during `'a`.
    pub(crate) unsafe fn borrow<'a>(view: *const View) -> Option<&'a Self> {
        // SAFETY: the caller's promise.
        unsafe { view.cast::<Self>().as_ref() }
    }

    /// # Safety
    /// `view` is null, or came from this type's [`lend`](Self::lend) and is not used again.
    pub(crate) unsafe fn free(view: *const View) {
        guard(|| {
            if !view.is_null() {
                // SAFETY: the caller's promise.
                drop(unsafe { Box::from_raw(view.cast::<Self>().cast_mut()) });
            }
            Ok(KFD_EVENTS_OK)
        });
    }
}
