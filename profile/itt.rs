//! Sends ranges to a collector of Intel's ITT interface, such as VTune's.
//!
//! The `ittapi` crate cannot reuse a string handle, name a thread or mark an instant, so those go
//! through its raw half, `ittapi-sys`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::fmt::Write;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use ittapi_sys as sys;
#[cfg(unix)]
use ittapi_sys::{
    __itt_domain_create_ptr__3_0 as DOMAIN_CREATE,
    __itt_string_handle_create_ptr__3_0 as HANDLE_CREATE,
    __itt_thread_set_name_ptr__3_0 as THREAD_SET_NAME,
};
#[cfg(windows)]
use ittapi_sys::{
    __itt_domain_createA_ptr__3_0 as DOMAIN_CREATE,
    __itt_string_handle_createA_ptr__3_0 as HANDLE_CREATE,
    __itt_thread_set_nameA_ptr__3_0 as THREAD_SET_NAME,
};

use super::{Observer, Phase, RangeEnd, RangeInfo};

/// A collector never frees a name, and searches them all to add one. With this many, a new range
/// goes by its short name, and with twice as many by its phase.
const MOST_NAMES: usize = 8192;

const NO_ID: sys::__itt_id = sys::__itt_id { d1: 0, d2: 0, d3: 0 };

unsafe extern "C" {
    /// In the C library of `ittapi-sys`, but not in its bindings. The first call loads the
    /// collector and sets every function pointer, under a lock.
    safe fn __itt_get_collection_state() -> c_int;
}

/// `__itt_collection_init_successful`.
const COLLECTOR_LOADED: c_int = 4;

static COLLECTOR: LazyLock<Option<Arc<Collector>>> = LazyLock::new(Collector::find);

/// Calls a function of the collector, if it has that one. The arguments must suit it.
macro_rules! call {
    ($collector:expr, $function:path, $($argument:expr),*) => {{
        let _: &Collector = $collector;
        // SAFETY: a `Collector` exists only once the pointers are set, and they do not change
        // afterwards. Callers pass what the collector made, or null for a name that it did not, as
        // Intel's own macros would, and data that outlives the call.
        unsafe { $function.map(|function| function($($argument),*)) }
    }};
}

struct Collector {
    domain: Shared<sys::__itt_domain>,
    names: RwLock<HashMap<String, Name>>,
}

type Name = Shared<sys::__itt_string_handle>;

/// Something that the collector made.
#[derive(Clone, Copy)]
struct Shared<T>(*mut T);

// SAFETY: domains and string handles are for all threads, and last as long as the process.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

pub fn observer() -> Option<Arc<dyn Observer>> {
    Some(COLLECTOR.clone()?)
}

pub fn is_attached() -> bool {
    COLLECTOR.is_some()
}

pub fn pause() {
    if is_attached() {
        ittapi::pause();
    }
}

pub fn resume() {
    if is_attached() {
        ittapi::resume();
    }
}

/// Gives the collector the name that this thread already has.
pub fn name_thread() {
    if let Some((collector, name)) = COLLECTOR.as_ref().zip(std::thread::current().name()) {
        let name = c_string(name);
        call!(collector, THREAD_SET_NAME, name.as_ptr());
    }
}

/// C would end the name at a NUL, so that becomes its picture.
fn c_string(name: &str) -> CString {
    CString::new(name.replace('\0', "␀")).unwrap_or_default()
}

impl Collector {
    fn find() -> Option<Arc<Self>> {
        if __itt_get_collection_state() != COLLECTOR_LOADED {
            return None;
        }
        // SAFETY: the pointers have just been set, and the name is a C string.
        let domain = unsafe { DOMAIN_CREATE?(c"qgemm".as_ptr()) };
        (!domain.is_null())
            .then(|| Arc::new(Self { domain: Shared(domain), names: <_>::default() }))
    }

    /// The domain, unless the collector has turned it off.
    fn domain(&self) -> Option<*mut sys::__itt_domain> {
        // SAFETY: the domain is never freed, and ITT's own macros read its flags like this.
        (unsafe { (&raw const (*self.domain.0).flags).read_volatile() } != 0)
            .then_some(self.domain.0)
    }

    /// The handle of `text`, which is made only if there are fewer than `most`.
    fn name(&self, text: &str, most: usize) -> Option<Name> {
        let names = self.names.read().unwrap_or_else(PoisonError::into_inner);
        let known = names.get(text).copied();
        if known.is_some() || names.len() >= most {
            return known;
        }
        drop(names);
        let c_text = c_string(text);
        let name = Shared(call!(self, HANDLE_CREATE, c_text.as_ptr())?);
        self.names.write().unwrap_or_else(PoisonError::into_inner).insert(text.into(), name);
        Some(name)
    }

    fn short_name(&self, text: &str, phase: Phase) -> Option<Name> {
        self.name(text, 2 * MOST_NAMES).or_else(|| self.name(phase.name(), usize::MAX))
    }

    /// VTune adds up tasks by name, so those of workers say which product they belong to.
    fn full_name(&self, range: &RangeInfo<'_>) -> Option<Name> {
        thread_local!(static TEXT: RefCell<String> = const { RefCell::new(String::new()) });
        let look_up = |text: &RefCell<String>| {
            let mut text = text.borrow_mut();
            text.clear();
            write!(text, "{range}").ok().and_then(|()| self.name(&text, MOST_NAMES))
        };
        TEXT.try_with(look_up).ok()?
    }
}

impl Observer for Collector {
    fn begin(&self, range: &RangeInfo<'_>) {
        let Some(domain) = self.domain() else { return };
        let name = self.full_name(range).or_else(|| self.short_name(range.name(), range.phase()));
        let name = name.map_or(std::ptr::null_mut(), |name| name.0);
        call!(self, sys::__itt_task_begin_ptr__3_0, domain, NO_ID, NO_ID, name);
    }

    fn end(&self, _: &RangeEnd) {
        let Some(domain) = self.domain() else { return };
        call!(self, sys::__itt_task_end_ptr__3_0, domain);
    }

    fn mark(&self, name: &str) {
        if let Some((domain, name)) = self.domain().zip(self.short_name(name, Phase::User)) {
            let this_thread = sys::__itt_scope___itt_scope_track;
            call!(self, sys::__itt_marker_ptr__3_0, domain, NO_ID, name.0, this_thread);
        }
    }
}
