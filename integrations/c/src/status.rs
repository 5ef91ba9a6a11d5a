//! Turns errors and panics into a status and a message.

use std::cell::Cell;
use std::ffi::c_char;
use std::fmt::{self, Display};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use qgemm::{Error, in_default_float_mode};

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
/// A checkpoint's tensors can be read in two ways. Choose one with a more exact layout.
pub const QGEMM_AMBIGUOUS: qgemm_status = 6;

/// A longer message is cut short.
const MESSAGE_BYTES: usize = 1024;

thread_local! {
    /// A C string. It is not on the heap, because it may have to say that the heap is full.
    static LAST_ERROR: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; _]) };
}

/// Why this thread's last failed call failed, in UTF-8. It is never NULL, and lasts until the
/// thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_last_error() -> *const c_char {
    LAST_ERROR.with(|last| last.as_ptr().cast())
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

/// A status whose message has become this thread's last error.
pub(crate) struct Failure(qgemm_status);

impl Failure {
    pub fn new(status: qgemm_status, message: fmt::Arguments<'_>) -> Self {
        let mut text = [0; MESSAGE_BYTES];
        let _ = (&mut text[..MESSAGE_BYTES - 1]).write_fmt(message);
        // The cut may have split a character.
        let whole = str::from_utf8(&text).map_or_else(|error| error.valid_up_to(), str::len);
        text[whole..].fill(0);
        LAST_ERROR.set(text);
        Self(status)
    }
}

pub(crate) fn invalid(argument: impl Display, reason: impl Display) -> Failure {
    Failure::new(QGEMM_INVALID_ARGUMENT, format_args!("`{argument}` {reason}"))
}

pub(crate) fn unknown(argument: impl Display, value: u32) -> Failure {
    invalid(argument, format_args!("is {value}, which is not one of its constants"))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Unsupported { .. } | Error::BackendUnavailable { .. } => QGEMM_UNSUPPORTED,
            Error::OutOfMemory { .. } => QGEMM_OUT_OF_MEMORY,
            Error::Threads { .. } => QGEMM_SYSTEM_ERROR,
            Error::Ambiguous { .. } => QGEMM_AMBIGUOUS,
            _ => QGEMM_INVALID_ARGUMENT,
        };
        Self::new(status, format_args!("{error}"))
    }
}

/// Runs the body of an exported function, in Rust's floating-point mode. It never unwinds.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> qgemm_status {
    in_default_float_mode(|| match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => QGEMM_OK,
        Ok(Err(Failure(status))) => status,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
            Failure::new(QGEMM_INTERNAL_ERROR, format_args!("a fault in qgemm: {text}")).0
        }
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn last_error() -> String {
        CStr::from_bytes_until_nul(&LAST_ERROR.get()).unwrap().to_str().unwrap().into()
    }

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("row {}", std::hint::black_box(3))), QGEMM_INTERNAL_ERROR);
        assert_eq!(last_error(), "a fault in qgemm: row 3");
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        invalid("x", "层".repeat(MESSAGE_BYTES));
        assert_eq!(last_error(), format!("`x` {}", "层".repeat((MESSAGE_BYTES - 5) / 3)));
    }
}
