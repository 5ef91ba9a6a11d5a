//! A ggml back end that an unmodified llama.cpp loads through `GGML_BACKEND_PATH`, on Linux.
//!
//! It links to nothing of ggml's: it finds what it needs in the process that loads it.
//! `docs/llama-cpp.md` lists what it assumes of ggml.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod abi;
mod backend;
mod buffer;
mod compute;
mod device;
mod host;
mod pages;
mod rows;
mod store;
mod support;
#[cfg(test)]
mod tests;
mod threads;
mod view;

use std::io::Write;

/// ggml's entry point. If this back end cannot work here, it says why and returns null, and ggml
/// goes on without it.
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_init() -> *const abi::Registration {
    match qgemm::in_default_float_mode(start) {
        Ok(()) => &device::REGISTRATION,
        Err(error) => {
            // Not through ggml's log, which may be what is missing, and which many tools silence.
            let _ = writeln!(std::io::stderr(), "qgemm is not used: {error:#}");
            std::ptr::null()
        }
    }
}

fn start() -> anyhow::Result<()> {
    host::connect()?;
    // A bad `QGEMM_BACKEND` would otherwise fail only once the model is loaded.
    qgemm::Gemm::builder().build()?;
    Ok(())
}
