//! The thin part for a program that is already built. It links to nothing of ggml's.
//!
//! It joins a CPU back end at the first of three moments: when the program starts, if it links one;
//! when the program first asks one for a function, as it must to learn of extra buffer types; or when
//! ggml loads this library through `GGML_BACKEND_PATH`. A process may have several ggmls.

mod abi;
mod classes;
mod gpu;
mod libraries;

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::{Mutex, PoisonError, RwLock};

use anyhow::{Context, Result};

use self::abi::Abi;
use self::libraries::Library;
use crate::ggml::Opaque;
use crate::messages::say;

/// Every ggml has this function, in its CPU back end.
const MARK: &str = "ggml_graph_compute";

const CMAKE_ROUTE: &str = "To compile qgemm into the program, configure it with \
    -DCMAKE_PROJECT_INCLUDE=QGEMM/integrations/ggml/qgemm.cmake";

/// Joins the CPU back end that `library` has or links to, once. Returns its version of the API.
fn join(library: &Library) -> Option<c_int> {
    static SEEN: Mutex<Vec<(usize, Option<c_int>)>> = Mutex::new(Vec::new());
    let mark = library.address(MARK)?;
    let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(_, version)) = seen.iter().find(|&&(address, _)| address == mark) {
        return version;
    }
    // Each holds pointers into the other from now on.
    [mark, libraries::own_address()].into_iter().for_each(libraries::keep_loaded);
    let refuse =
        |error: &_| say(format_args!("not used: this ggml is unknown ({error:#}). {CMAKE_ROUTE}"));
    let version = try_to_join(library).inspect_err(refuse).ok();
    seen.push((mark, version));
    version
}

fn try_to_join(library: &Library) -> Result<c_int> {
    let abi = Abi::of(library)?;
    let version = abi.version;
    classes::register(abi).context("no memory")?;
    Ok(version)
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        join(&Library::program());
    }
    at_start
};

type FindFunction = unsafe extern "C" fn(Opaque, *const c_char) -> Opaque;

/// Stands in front of ggml's function. llama.cpp calls it across libraries, so unlike a call inside
/// the CPU back end, no compiler or linker option can have bound it early.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_backend_reg_get_proc_address(
    back_end: Opaque,
    name: *const c_char,
) -> Opaque {
    /// By the address of the back end. llama.cpp asks once for every token.
    static ORIGINALS: RwLock<Vec<(usize, FindFunction)>> = RwLock::new(Vec::new());
    let originals = ORIGINALS.read().unwrap_or_else(PoisonError::into_inner);
    let known = originals.iter().find(|&&(address, _)| address == back_end.addr()).copied();
    drop(originals);
    let original = known.map(|(_, original)| original).or_else(|| {
        let owner = Library::holding(back_end.addr());
        owner.as_ref().and_then(join);
        // A back end that lies on the heap has no owner.
        let mut libraries = owner.into_iter().chain(Library::all());
        let address =
            libraries.find_map(|library| library.address("ggml_backend_reg_get_proc_address"))?;
        libraries::keep_loaded(address);
        // SAFETY: it has had this type ever since ggml has had it.
        let original = unsafe { libraries::function(address) };
        ORIGINALS.write().unwrap_or_else(PoisonError::into_inner).push((back_end.addr(), original));
        Some(original)
    });
    // SAFETY: the arguments are the caller's own.
    original.map_or(ptr::null_mut(), |original| unsafe { original(back_end, name) })
}

/// A `ggml_backend_reg`.
#[repr(C)]
struct Registration {
    version: c_int,
    name: extern "C" fn() -> *const c_char,
    device_count: extern "C" fn() -> usize,
    other_calls_and_context: [usize; 3],
}

/// The entry point for `GGML_BACKEND_PATH`. ggml expects a back end, and gets one with no device.
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_init() -> Option<&'static Registration> {
    extern "C" fn device_count() -> usize {
        0
    }
    let mut found = Library::all().filter(|library| library.address(MARK).is_some()).peekable();
    if found.peek().is_none() {
        say(format_args!("not used: this program has no shared CPU back end. {CMAKE_ROUTE}"));
    }
    let version = found.filter_map(|library| join(&library)).max()?;
    let (name, other_calls_and_context) = (classes::name, [0; _]);
    Some(Box::leak(Box::new(Registration { version, name, device_count, other_calls_and_context })))
}
