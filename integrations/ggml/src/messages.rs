//! What the user is told.

use std::fmt::Arguments;
use std::io::Write;

/// Writes one line to standard error. ggml's log is not used, since most programs silence it.
pub fn say(text: Arguments<'_>) {
    if std::env::var_os("QGEMM_QUIET").is_none_or(|value| value.is_empty() || value == "0") {
        let _ = std::io::stderr().write_all(format!("qgemm: {text}\n").as_bytes());
    }
}
