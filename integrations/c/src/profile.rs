//! Ranges, and the recorder.

use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use qgemm::profile::{self, Attachment, Recorder, Recording};

use crate::pointers::{free, give_handle, required, text};
use crate::status::{Failure, QGEMM_SYSTEM_ERROR, c_string, guard, qgemm_status};

/// Records the ranges of the whole process, from when it is made until it is freed.
pub struct qgemm_recorder {
    recorder: Arc<Recorder>,
    _attachment: Attachment,
}

/// What a recorder has recorded.
pub struct qgemm_recording {
    recording: Recording,
    summary: CString,
}

/// Opens a range on this thread, for a recorder and for VTune. `name` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_range_push(name: *const c_char) {
    // SAFETY: the header's rules.
    quietly(|| profile::push(&unsafe { text(name) }));
}

/// Closes this thread's innermost range, if it has one.
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_range_pop() {
    quietly(profile::pop);
}

/// Marks this instant on this thread. `name` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_mark(name: *const c_char) {
    // SAFETY: the header's rules.
    quietly(|| profile::mark(&unsafe { text(name) }));
}

fn quietly(body: impl FnOnce()) {
    guard(|| {
        body();
        Ok(())
    });
}

/// Starts recording, into buffers of a fixed size. What does not fit is dropped and counted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_recorder_new(out: *mut *mut qgemm_recorder) -> qgemm_status {
    let make = || {
        let recorder = Arc::new(Recorder::new()?);
        Ok(qgemm_recorder { _attachment: profile::attach(recorder.clone()), recorder })
    };
    // SAFETY: the header's rules.
    unsafe { give_handle(out, make) }
}

/// Takes what has been recorded so far, which makes room for more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_recorder_take(
    recorder: *const qgemm_recorder,
    out: *mut *mut qgemm_recording,
) -> qgemm_status {
    // SAFETY: the header's rules.
    unsafe {
        give_handle(out, || {
            let recording = required("recorder", recorder)?.recorder.take();
            Ok(qgemm_recording { summary: c_string(&recording.summary().to_string()), recording })
        })
    }
}

/// Stops and frees a recorder, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_recorder_free(recorder: *mut qgemm_recorder) {
    // SAFETY: the header's rules.
    unsafe { free(recorder) }
}

/// Tables of where the time went, for people to read, in UTF-8. They last as long as the
/// recording. For NULL they are empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_recording_summary(
    recording: *const qgemm_recording,
) -> *const c_char {
    // SAFETY: the header's rules.
    unsafe { required("recording", recording) }.map_or(c"", |recording| &recording.summary).as_ptr()
}

/// Writes a file in Chrome's trace format, which Perfetto opens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_recording_write_chrome_trace(
    recording: *const qgemm_recording,
    path: *const c_char,
) -> qgemm_status {
    guard(|| {
        // SAFETY: the header's rules.
        let (recording, path) = unsafe {
            required("path", path)?;
            (&required("recording", recording)?.recording, path_of(CStr::from_ptr(path)))
        };
        File::create(&path).and_then(|file| recording.write_chrome_trace(file)).map_err(|error| {
            Failure {
                status: QGEMM_SYSTEM_ERROR,
                message: format!("cannot write {}: {error}", path.display()),
            }
        })
    })
}

/// Frees a recording, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_recording_free(recording: *mut qgemm_recording) {
    // SAFETY: the header's rules.
    unsafe { free(recording) }
}

#[cfg(unix)]
fn path_of(path: &CStr) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes()).into()
}

#[cfg(not(unix))]
fn path_of(path: &CStr) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}
