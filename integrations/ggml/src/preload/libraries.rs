//! The libraries that the process has loaded, and their symbols.

use std::ffi::{CStr, OsStr, OsString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{mem, ptr};

use anyhow::{Context, Result};
use libloading::os::unix::{self, RTLD_LAZY};

/// It also finds the symbols of the libraries that it links to.
pub struct Library(unix::Library);

impl Library {
    /// The program, with all that is visible to it.
    pub fn program() -> Self {
        Self(unix::Library::this())
    }

    pub fn holding(address: usize) -> Option<Self> {
        // SAFETY: the name of a loaded library is a C string.
        Self::loaded(OsStr::from_bytes(
            unsafe { CStr::from_ptr(place(address)?.0.dli_fname) }.to_bytes(),
        ))
    }

    /// Those that were opened privately, as Python does, are among them.
    pub fn all() -> impl Iterator<Item = Self> {
        unsafe extern "C" fn note(
            info: *mut libc::dl_phdr_info,
            _: usize,
            names: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a library with its name, and the pointer from below.
            let (name, names) =
                unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *names.cast::<Vec<OsString>>()) };
            names.push(OsStr::from_bytes(name.to_bytes()).into());
            0
        }
        let mut names = Vec::<OsString>::new();
        // SAFETY: `note` expects this pointer.
        unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
        names.into_iter().filter_map(|name| Self::loaded(&name))
    }

    fn loaded(name: &OsStr) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no initializer runs.
        unsafe { unix::Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Self)
    }

    /// That of a symbol, unless it is this library's own stand-in.
    pub fn address(&self, name: &str) -> Option<usize> {
        // SAFETY: the symbol is taken only as an address.
        let address =
            unsafe { self.0.get::<*mut c_void>(name) }.ok()?.into_raw().expose_provenance();
        let base = |address| place(address).map(|(info, _)| info.dli_fbase);
        (base(address) != base(own_address())).then_some(address)
    }

    /// # Safety
    ///
    /// As for [`function`].
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        let address = self.address(name).with_context(|| format!("it lacks {name}"))?;
        // SAFETY: the caller's promise.
        Ok(unsafe { function(address) })
    }

    /// The bytes that a symbol takes.
    pub fn size_of(&self, name: &str) -> Option<usize> {
        // SAFETY: the entry is null or in the library's symbol table.
        Some(unsafe { place(self.address(name)?)?.1.as_ref() }?.st_size as usize)
    }
}

/// # Safety
///
/// `F` must be the type of the function at `address`, whose library must stay loaded.
pub unsafe fn function<F: Copy>(address: usize) -> F {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&ptr::with_exposed_provenance::<c_void>(address)) }
}

/// One that is in this library.
pub fn own_address() -> usize {
    (own_address as *const ()).addr()
}

pub fn keep_loaded(address: usize) {
    mem::forget(Library::holding(address));
}

/// The library and the symbol that an address is in.
fn place(address: usize) -> Option<(libc::Dl_info, *const libc::Elf64_Sym)> {
    const RTLD_DL_SYMENT: c_int = 1;
    // SAFETY: zeros are valid for both, and it only fills them in.
    unsafe {
        let (mut info, mut symbol) = (mem::zeroed(), ptr::null_mut());
        let found =
            libc::dladdr1(ptr::without_provenance(address), &mut info, &mut symbol, RTLD_DL_SYMENT);
        (found != 0).then_some((info, symbol.cast_const().cast()))
    }
}
