//! ggml, through the library that `ggml/peer.cpp` builds.

use std::ffi::c_void;
use std::process::{Command, Stdio};
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use bench_kit::timing::{Contender, repeated};
use bench_kit::workload::Workload;
use libloading::Library;
use qgemm::Format;

use crate::compare::Rival;

type Handle = NonNull<c_void>;

pub struct Ggml {
    weights: unsafe extern "C" fn(u32, *const u8, usize, usize, usize, bool) -> Option<Handle>,
    free_weights: unsafe extern "C" fn(Handle),
    product: unsafe extern "C" fn(Handle, *const f32, usize, usize) -> Option<Handle>,
    run: unsafe extern "C" fn(Handle) -> bool,
    pause: unsafe extern "C" fn(Handle),
    output: unsafe extern "C" fn(Handle) -> *const f32,
    free_product: unsafe extern "C" fn(Handle),
    _library: Library,
}

/// The copies of one matrix, on one of ggml's two paths.
pub struct Weights<'a> {
    ggml: &'a Ggml,
    handle: Handle,
    path: &'static str,
    n: usize,
    k: usize,
}

/// A product that is ready to run.
pub struct Product<'a> {
    weights: &'a Weights<'a>,
    handle: Handle,
    m: usize,
}

impl Ggml {
    /// Builds the library if it is out of date, and loads it.
    pub fn build() -> Result<Self> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/build_ggml.py");
        let output = Command::new("python3").arg(script).stderr(Stdio::inherit()).output();
        let output = output.context("cannot start python3")?;
        ensure!(output.status.success(), "ggml could not be built");
        let path = String::from_utf8(output.stdout)?.trim_end().to_owned();
        // SAFETY: the library is built from `peer.cpp`, whose functions have these signatures. It
        // stays loaded for as long as the pointers to them exist.
        unsafe {
            let library = Library::new(path)?;
            Ok(Self {
                weights: *library.get("peer_weights")?,
                free_weights: *library.get("peer_free_weights")?,
                product: *library.get("peer_product")?,
                run: *library.get("peer_run")?,
                pause: *library.get("peer_pause")?,
                output: *library.get("peer_output")?,
                free_product: *library.get("peer_free_product")?,
                _library: library,
            })
        }
    }

    /// The workload's weights on the plain path, and on the repacked one if ggml has it.
    /// Group-wise weights have no path.
    pub fn paths(&self, workload: &Workload<'_>) -> Result<Vec<Weights<'_>>> {
        let Some((format, blocks)) = workload.source.blocks() else { return Ok(Vec::new()) };
        let (n, k) = (workload.source.n, workload.source.k);
        ensure!(blocks.len() == format.byte_len(n, k)?);
        let ggml_type = (0..64).find(|&number| Format::from_ggml_type(number) == Some(format));
        let ggml_type = ggml_type.with_context(|| format!("ggml has no {format}"))?;
        let load = |path, repack| {
            let (blocks, copies) = (blocks.as_ptr(), workload.copies());
            // SAFETY: `blocks` holds N × K weights of this type, which ggml copies.
            let handle = unsafe { (self.weights)(ggml_type, blocks, n, k, copies, repack) };
            handle.map(|handle| Weights { ggml: self, handle, path, n, k })
        };
        let plain = load("plain", false).context("ggml cannot allocate the weights")?;
        Ok([plain].into_iter().chain(load("repacked", true)).collect())
    }
}

impl Weights<'_> {
    pub fn product(&self, x: &[f32], threads: usize) -> Result<Product<'_>> {
        let m = x.len() / self.k;
        // SAFETY: the weights outlive the product, and `x` holds M × K values, which ggml copies.
        let handle = unsafe { (self.ggml.product)(self.handle, x.as_ptr(), m, threads) };
        Ok(Product { weights: self, handle: handle.context("ggml cannot allocate X and Y")?, m })
    }
}

impl Product<'_> {
    fn run(&self) {
        // SAFETY: the handle is live, and only this thread has it.
        assert!(unsafe { (self.weights.ggml.run)(self.handle) }, "ggml's product failed");
    }

    fn pause(&self) {
        // SAFETY: the handle is live, and only this thread has it.
        unsafe { (self.weights.ggml.pause)(self.handle) }
    }

    pub fn rival(&self) -> Rival<'_> {
        let name = format!("ggml {}", self.weights.path);
        Rival { name, y: self.output(), contender: self.contender() }
    }

    fn output(&self) -> Vec<f32> {
        self.run();
        self.pause();
        let len = self.m * self.weights.n;
        // SAFETY: the run has just written Y's M × N values, and nothing changes them meanwhile.
        unsafe { std::slice::from_raw_parts((self.weights.ggml.output)(self.handle), len) }.to_vec()
    }

    /// ggml's threads spin during a sample and sleep between samples.
    fn contender(&self) -> Contender<'_> {
        let mut sample = repeated(|| self.run());
        self.pause();
        Box::new(move || {
            let seconds = sample();
            self.pause();
            seconds
        })
    }
}

impl Drop for Weights<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and every product that borrowed it is gone.
        unsafe { (self.ggml.free_weights)(self.handle) }
    }
}

impl Drop for Product<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.weights.ggml.free_product)(self.handle) }
    }
}
