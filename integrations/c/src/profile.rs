//! Ranges, and the recorder.

use std::ffi::{CStr, CString, c_char};
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use qgemm::profile::{self, Attachment, Recorder, Recording, Summary};

use crate::memory::check_room;
use crate::pointers::{free, give_handle, required, text};
use crate::status::{Failure, QGEMM_OUT_OF_MEMORY, QGEMM_SYSTEM_ERROR, guard, qgemm_status};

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
    // SAFETY: the header's rules. A range with no name still matches its end.
    quietly(|| profile::push(&unsafe { text(name) }.unwrap_or_default()));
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
    quietly(|| profile::mark(&unsafe { text(name) }.unwrap_or_default()));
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
            let summary = recording.summary();
            check_room(text_bytes(&summary))?;
            let summary = CString::new(summary.to_string().replace('\0', "␀")).unwrap_or_default();
            Ok(qgemm_recording { summary, recording })
        })
    }
}

/// More than printing takes: each row is as wide as the longest name and is copied a few times, and
/// each of its cells may take a page.
fn text_bytes(summary: &Summary) -> usize {
    let threads = summary.threads().iter().map(|thread| thread.name());
    let labels = summary.products().iter().filter_map(|kind| kind.product().label());
    let widest = threads.chain(labels).map(str::len).max().unwrap_or(0);
    (2 + summary.threads().len() + summary.products().len().min(32)) * 16 * (4096 + widest)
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
    let recording = if recording.is_aligned() { unsafe { recording.as_ref() } } else { None };
    recording.map_or(c"", |recording| &recording.summary).as_ptr()
}

/// Writes a file in Chrome's trace format, which Perfetto opens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_recording_write_chrome_trace(
    recording: *const qgemm_recording,
    path: *const c_char,
) -> qgemm_status {
    guard(|| {
        check_room(0)?;
        // SAFETY: the header's rules.
        let (recording, path) = unsafe {
            required("path", path)?;
            (&required("recording", recording)?.recording, path_of(CStr::from_ptr(path)))
        };
        File::create(&path).and_then(|file| recording.write_chrome_trace(file)).map_err(|error| {
            let is_memory = error.kind() == ErrorKind::OutOfMemory;
            let status = if is_memory { QGEMM_OUT_OF_MEMORY } else { QGEMM_SYSTEM_ERROR };
            Failure::new(status, format_args!("cannot write {}: {error}", path.display()))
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
