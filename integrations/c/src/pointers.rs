//! All that can be checked of a pointer from C.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, NonNull};

use crate::memory::{check_room, with_capacity};
use crate::status::{Result, guard, invalid, qgemm_status};

/// `len` values at `pointer`, which may be anything if there are none.
pub(crate) fn checked<T>(name: &str, pointer: *const T, len: usize) -> Result<NonNull<[T]>> {
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    let start = match NonNull::new(pointer.cast_mut()) {
        _ if len == 0 => NonNull::dangling(),
        None => return Err(invalid(name, "is NULL")),
        Some(start) if !start.is_aligned() => {
            return Err(invalid(name, format_args!("is not aligned to {} bytes", align_of::<T>())));
        }
        _ if bytes.and_then(|bytes| pointer.addr().checked_add(bytes)).is_none() => {
            return Err(invalid(name, format_args!("cannot have {len} elements")));
        }
        Some(start) => start,
    };
    Ok(NonNull::slice_from_raw_parts(start, len))
}

/// # Safety
///
/// If it passes [`checked`], it must be valid, and unchanged while it is borrowed.
pub(crate) unsafe fn slice<'a, T>(name: &str, pointer: *const T, len: usize) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { checked(name, pointer, len)?.as_ref() })
}

/// # Safety
///
/// As for [`slice()`].
pub(crate) unsafe fn required<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    Ok(unsafe { &slice(name, pointer, 1)?[0] })
}

/// # Safety
///
/// As for [`slice()`].
pub(crate) unsafe fn optional<'a, T>(name: &str, pointer: *const T) -> Result<Option<&'a T>> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { required(name, pointer) }).transpose()
}

/// Settings that this version does not know must not be ignored.
pub(crate) fn check_no_next(next: *const c_void) -> Result {
    if next.is_null() { Ok(()) } else { Err(invalid("next", "is not NULL")) }
}

/// NULL is the empty text. What is not UTF-8 is replaced.
///
/// # Safety
///
/// It must be null or a C string.
pub(crate) unsafe fn text<'a>(pointer: *const c_char) -> Result<Cow<'a, str>> {
    // SAFETY: the caller's promise.
    let text = if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } };
    // A bad byte becomes three, in a string that doubles as it grows.
    Ok(match text.to_str() {
        Ok(text) => text.into(),
        Err(_) => {
            check_room(text.count_bytes().saturating_mul(9)).map(|()| text.to_string_lossy())?
        }
    })
}

/// The body of a function that gives one value.
///
/// # Safety
///
/// If `out` passes [`checked`], it must be valid for writing.
pub(crate) unsafe fn give<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> qgemm_status {
    guard(|| {
        let out = checked("out", out, 1)?.cast();
        // SAFETY: the caller's promise.
        make().map(|value| unsafe { out.write(value) })
    })
}

/// The body of a function that makes a handle.
///
/// # Safety
///
/// As for [`give`].
pub(crate) unsafe fn give_handle<T>(
    out: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> qgemm_status {
    guard(|| {
        let out = checked("out", out, 1)?.cast();
        // The handle's memory comes first, because `make` may use its arguments up.
        let made = with_capacity(1).and_then(|mut handle: Vec<T>| {
            handle.push(make()?);
            Ok(handle.into_boxed_slice())
        });
        let (handle, result) = match made {
            Ok(handle) => (Box::into_raw(handle).cast::<T>(), Ok(())),
            Err(failure) => (ptr::null_mut(), Err(failure)),
        };
        // Only now, because `out` may be where an argument came from.
        // SAFETY: the caller's promise.
        unsafe { out.write(handle) };
        result
    })
}

/// # Safety
///
/// It must be null or from [`give_handle`], and not be used again.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        guard(|| {
            // SAFETY: the caller's promise.
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}
