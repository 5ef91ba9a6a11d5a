//! Keeps this code in memory once something may run it after a call has returned.
//!
//! A linker flag would do that for our own shared libraries, but not for a plug-in of someone
//! else's that has this crate inside it.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// From now on, `dlclose` and `FreeLibrary` leave the library that holds this crate loaded.
pub(crate) fn stay_loaded() {
    // Not a `Once`: a thread that waited for it might hold the lock of the system's loader.
    static IS_PINNED: AtomicBool = AtomicBool::new(false);
    if !IS_PINNED.swap(true, Relaxed) {
        pin(stay_loaded as *const c_void);
    }
}

#[cfg(unix)]
fn pin(address: *const c_void) {
    const FLAGS: libc::c_int = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` puts a C string in it if it succeeds. With
    // `RTLD_NOLOAD` nothing is loaded, so no initializer runs.
    unsafe {
        let mut place: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut place) != 0 && libc::dlopen(place.dli_fname, FLAGS).is_null()
        {
            // It is the program itself. The host must not find our error.
            libc::dlerror();
        }
    }
}

#[cfg(windows)]
fn pin(address: *const c_void) {
    const PIN: u32 = 1;
    const FROM_ADDRESS: u32 = 4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, name: *const c_void, module: *mut *mut c_void) -> i32;
    }
    // SAFETY: with `FROM_ADDRESS` the name is any address in the module, and is not read.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, address, &mut std::ptr::null_mut()) };
}

#[cfg(not(any(unix, windows)))]
fn pin(_: *const c_void) {}
