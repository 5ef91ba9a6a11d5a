//! ggml, or ik_llama.cpp's fork of it, through the library that its `peer.cpp` builds.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::process::{Command, Stdio};
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use bench_kit::attention::Attention;
use bench_kit::timing::{Contender, repeated};
use bench_kit::workload::Workload;
use libloading::Library;

use crate::compare::Rival;

type Handle = NonNull<c_void>;
type Attend = unsafe extern "C" fn(Handle, *const f32, &[usize; 3], usize) -> Option<Handle>;

pub struct Ggml {
    name: &'static str,
    weights: unsafe extern "C" fn(u32, usize, usize, usize, *const c_char) -> Option<Handle>,
    fill_weights: unsafe extern "C" fn(Handle, *const u8),
    free_weights: unsafe extern "C" fn(Handle),
    product: unsafe extern "C" fn(Handle, *const f32, usize, usize) -> Option<Handle>,
    attention: Option<Attend>,
    run: unsafe extern "C" fn(Handle) -> bool,
    pause: unsafe extern "C" fn(Handle),
    output: unsafe extern "C" fn(Handle) -> *const f32,
    free_product: unsafe extern "C" fn(Handle),
    _library: Library,
}

/// The copies of one matrix, on one of ggml's paths.
pub struct Weights<'a> {
    ggml: &'a Ggml,
    handle: Handle,
    blocks: Cow<'a, [u8]>,
    path: &'static str,
    n: usize,
    k: usize,
}

/// A product that is ready to run.
pub struct Product<'a> {
    weights: &'a Weights<'a>,
    handle: Handle,
    /// That of Y.
    len: usize,
}

impl Ggml {
    /// Builds the library of `ggml` or `ik` if it is out of date, and loads it. It is for this CPU, or for the one
    /// that GCC's `-march` calls `cpu`.
    pub fn build(name: &'static str, cpu: Option<&str>) -> Result<Self> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/build_ggml.py");
        let output = Command::new("python3")
            .args([script, name])
            .args(cpu)
            .stderr(Stdio::inherit())
            .output();
        let output = output.context("cannot start python3")?;
        ensure!(output.status.success(), "{name} could not be built");
        let path = String::from_utf8(output.stdout)?.trim_end().to_owned();
        // SAFETY: the library is built from `peer.cpp`, whose functions have these signatures. It
        // stays loaded for as long as the pointers to them exist.
        unsafe {
            let library = Library::new(path)?;
            Ok(Self {
                name,
                weights: *library.get("peer_weights")?,
                fill_weights: *library.get("peer_fill_weights")?,
                free_weights: *library.get("peer_free_weights")?,
                product: *library.get("peer_product")?,
                attention: library.get("peer_attention").ok().map(|symbol| *symbol),
                run: *library.get("peer_run")?,
                pause: *library.get("peer_pause")?,
                output: *library.get("peer_output")?,
                free_product: *library.get("peer_free_product")?,
                _library: library,
            })
        }
    }

    /// The workload's weights on the plain path, and on the repacked and the AMX one if ggml has
    /// them. Group-wise weights have no path, nor have the types that ik_llama.cpp lacks.
    pub fn paths<'a>(&'a self, workload: &Workload<'a>) -> Result<Vec<Weights<'a>>> {
        let plain = self.allocate(workload, "plain", c"CPU")?;
        let is_whole = plain.is_some() || workload.source.blocks().is_none() || self.name == "ik";
        ensure!(is_whole, "ggml cannot allocate the weights");
        let repacked = self.allocate(workload, "repacked", c"CPU_REPACK")?;
        let paths = [plain, repacked, self.allocate(workload, "amx", c"AMX")?];
        Ok(paths.into_iter().flatten().inspect(Weights::fill).collect())
    }

    /// The copies of a cache. Each is one matrix, with a row for each token of K and then of V.
    pub fn cache(&self, Attention { k: keys, v: values, .. }: &Attention) -> Result<Weights<'_>> {
        let ([depth, heads, size], blocks) =
            (keys.shape, [keys.bytes(0), values.bytes(0)].concat());
        let (n, k) = (2 * depth, heads * size);
        ensure!(blocks.len() == keys.format.byte_len(n, k)?);
        // SAFETY: the type is one of ggml's, and the name ends in a zero.
        let handle =
            unsafe { (self.weights)(keys.format.ggml_type(), n, k, keys.copies, c"CPU".as_ptr()) };
        let handle = handle.context("ggml cannot allocate the cache")?;
        let cache = Weights { ggml: self, handle, blocks: blocks.into(), path: "attention", n, k };
        cache.fill();
        Ok(cache)
    }

    /// Room for the weights in the buffer type called `buffer`, if that can multiply them.
    pub fn allocate<'a>(
        &'a self,
        workload: &Workload<'a>,
        path: &'static str,
        buffer: &CStr,
    ) -> Result<Option<Weights<'a>>> {
        let Some((format, blocks)) = workload.source.blocks() else { return Ok(None) };
        let (n, k) = (workload.source.n, workload.source.k);
        ensure!(blocks.len() == format.byte_len(n, k)?);
        let ggml_type = format.ggml_type();
        // SAFETY: the type is one of ggml's, and the name ends in a zero.
        let handle = unsafe { (self.weights)(ggml_type, n, k, workload.copies(), buffer.as_ptr()) };
        Ok(handle.map(|handle| Weights { ggml: self, handle, blocks: blocks.into(), path, n, k }))
    }
}

impl Weights<'_> {
    pub fn fill(&self) {
        // SAFETY: `blocks` holds N × K weights of the handle's type, which ggml copies.
        unsafe { (self.ggml.fill_weights)(self.handle, self.blocks.as_ptr()) }
    }

    pub fn product(&self, x: &[f32], threads: usize) -> Result<Product<'_>> {
        let m = x.len() / self.k;
        // SAFETY: the weights outlive the product, and `x` holds M × K values, which ggml copies.
        let handle = unsafe { (self.ggml.product)(self.handle, x.as_ptr(), m, threads) };
        Ok(Product {
            weights: self,
            handle: handle.context("ggml cannot allocate X and Y")?,
            len: m * self.n,
        })
    }

    /// On a [`Ggml::cache`] of this attention.
    pub fn attention(
        &self,
        Attention { q, .. }: &Attention,
        threads: usize,
    ) -> Result<Product<'_>> {
        let attend = self.ggml.attention.context("this peer has no attention")?;
        // SAFETY: the cache outlives the product, and the queries have this shape. ggml copies them.
        let handle = unsafe { attend(self.handle, q.values.as_ptr(), &q.shape, threads) };
        Ok(Product {
            weights: self,
            handle: handle.context("ggml cannot allocate Q and Y")?,
            len: q.values.len(),
        })
    }
}

impl Product<'_> {
    pub fn run(&self) {
        // SAFETY: the handle is live, and only this thread has it.
        assert!(unsafe { (self.weights.ggml.run)(self.handle) }, "ggml's product failed");
    }

    fn pause(&self) {
        // SAFETY: the handle is live, and only this thread has it.
        unsafe { (self.weights.ggml.pause)(self.handle) }
    }

    pub fn rival(&self) -> Rival<'_> {
        let name = format!("{} {}", self.weights.ggml.name, self.weights.path);
        self.run();
        self.pause();
        Rival { name, y: self.last_output(), contender: self.contender() }
    }

    pub fn last_output(&self) -> Vec<f32> {
        let len = self.len;
        // SAFETY: Y has so many values, which start as zeros, and nothing changes them meanwhile.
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
