//! Turns errors and panics into a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use qgemm::Error;

/// `QGEMM_OK`, or a kind of failure. Later versions may have more kinds.
pub type qgemm_status = i32;

/// Success.
pub const QGEMM_OK: qgemm_status = 0;
/// A pointer, size, constant or value is wrong.
pub const QGEMM_INVALID_ARGUMENT: qgemm_status = 1;
/// The request may be sound, but this version or this machine cannot meet it.
pub const QGEMM_UNSUPPORTED: qgemm_status = 2;
/// The allocator refused.
pub const QGEMM_OUT_OF_MEMORY: qgemm_status = 3;
/// The operating system refused threads or a file.
pub const QGEMM_SYSTEM_ERROR: qgemm_status = 4;
/// A fault in qgemm. Outputs may be partly written.
pub const QGEMM_INTERNAL_ERROR: qgemm_status = 5;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's last failed call failed, in UTF-8. It is never NULL, and lasts until the
/// thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

pub(crate) struct Failure {
    pub status: qgemm_status,
    pub message: String,
}

pub(crate) fn invalid(argument: &str, reason: impl Display) -> Failure {
    Failure { status: QGEMM_INVALID_ARGUMENT, message: format!("`{argument}` {reason}") }
}

pub(crate) fn unknown(argument: &str, value: u32) -> Failure {
    invalid(argument, format_args!("is {value}, which is not one of its constants"))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Unsupported { .. } | Error::BackendUnavailable { .. } => QGEMM_UNSUPPORTED,
            Error::OutOfMemory { .. } => QGEMM_OUT_OF_MEMORY,
            Error::Threads { .. } => QGEMM_SYSTEM_ERROR,
            _ => QGEMM_INVALID_ARGUMENT,
        };
        Self { status, message: error.to_string() }
    }
}

/// Runs the body of an exported function. It never unwinds.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> qgemm_status {
    let Failure { status, message } = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return QGEMM_OK,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
            Failure { status: QGEMM_INTERNAL_ERROR, message: format!("a fault in qgemm: {text}") }
        }
    };
    // A thread that is exiting has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "␀")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("row {} of \0", std::hint::black_box(3))), QGEMM_INTERNAL_ERROR);
        LAST_ERROR.with_borrow(|last| assert_eq!(**last, *c"a fault in qgemm: row 3 of ␀"));
    }
}
