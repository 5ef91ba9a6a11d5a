//! The C interface of qgemm. These comments become those of `include/qgemm.h`, and
//! `docs/c.md` is the guide.

#![expect(non_camel_case_types, reason = "the names are those of the header")]
#![expect(clippy::missing_safety_doc, reason = "the top of the header has the rules for pointers")]

pub mod attention;
pub mod context;
pub mod matrix;
mod memory;
mod mixture;
mod pointers;
pub mod product;
pub mod profile;
pub mod status;
pub mod weights;
pub mod woq;

use std::ffi::c_char;

/// The version of this header.
pub const QGEMM_VERSION_MAJOR: u32 = 0;
/// A library of the same major version, and this minor one or a later, has all that is here.
pub const QGEMM_VERSION_MINOR: u32 = 1;

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn qgemm_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
