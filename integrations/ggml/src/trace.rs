//! `QGEMM_TRACE`: records every product, and at exit writes a trace and prints the summary.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use qgemm::profile::{self, Recorder};

use crate::messages::say;

struct Trace {
    recorder: Arc<Recorder>,
    file: File,
    /// A child of `fork` runs its parent's exit handlers too.
    process: u32,
}

static TRACE: OnceLock<Option<Trace>> = OnceLock::new();

/// It waits for ggml to need us, so that a shell or a helper that has the variable writes nothing.
pub fn start() {
    TRACE.get_or_init(|| open().inspect_err(|error| say(format_args!("{error:#}"))).ok()?);
}

fn open() -> Result<Option<Trace>> {
    let Some(path) = std::env::var_os("QGEMM_TRACE").filter(|path| !path.is_empty()) else {
        return Ok(None);
    };
    let file = File::create(&path).with_context(|| format!("cannot write a trace to {path:?}"))?;
    let recorder = Arc::new(Recorder::new()?);
    std::mem::forget(profile::attach(recorder.clone()));
    // SAFETY: the handler runs at exit, or before this library is unloaded.
    unsafe { libc::atexit(finish) };
    Ok(Some(Trace { recorder, file, process: std::process::id() }))
}

extern "C" fn finish() {
    let Some(Some(Trace { recorder, file, process })) = TRACE.get() else { return };
    if *process != std::process::id() {
        return;
    }
    qgemm::in_default_float_mode(|| {
        let recording = recorder.take();
        if let Err(error) = recording.write_chrome_trace(file) {
            say(format_args!("cannot write the trace: {error}"));
        }
        let _ = writeln!(std::io::stderr(), "{}", recording.summary());
    });
}
