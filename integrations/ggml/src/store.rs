//! A buffer of bytes, in which weights are kept only in their packed form.
//!
//! Every tensor has its addresses, as ggml expects, but pages that are never touched take no
//! memory. Whoever does ask for the bytes of packed weights gets them back, at the cost of a
//! second copy.

use std::collections::HashMap;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use qgemm::PackedWeights;

use crate::pages;
use crate::view::View;

struct Packed {
    matrices: Arc<[PackedWeights]>,
    /// The bytes at its addresses are then stale. Such a view is dense.
    is_only_copy: bool,
}

pub struct Store {
    memory: MmapRaw,
    packed: HashMap<View, Packed>,
}

impl Store {
    pub fn new(size: usize) -> Result<Self> {
        let memory = MmapOptions::new().len(size).no_reserve_swap().map_anon();
        let memory = memory.with_context(|| format!("cannot reserve {size} bytes"))?;
        Ok(Self { memory: memory.into(), packed: HashMap::new() })
    }

    pub fn base(&self) -> *mut u8 {
        self.memory.as_mut_ptr()
    }

    /// Writes `data` from the address `start` on. If that is part of some `weights`, they are
    /// packed when their last byte arrives.
    pub fn set(&mut self, start: usize, data: &[u8], weights: Option<View>) {
        let addresses = start..start + data.len();
        let finished = weights.filter(|view| view.is_dense() && view.end == addresses.end);
        let bytes = self.overwrite(addresses);
        // This has no way to fail. Without memory the bytes stay, and a product will try again.
        let packed =
            finished.and_then(|view| (view.start == start).then(|| view.pack(data).ok())?);
        if packed.is_none() {
            bytes.copy_from_slice(data);
        }
        pages::release_if_mapped_from_file(data);
        let Some(view) = finished else { return };
        let bytes = self.read(view.addresses());
        if let Some(matrices) = packed.or_else(|| view.pack(bytes).ok()) {
            pages::discard(self.bytes_mut(view.addresses()));
            self.packed.insert(view, Packed { matrices, is_only_copy: true });
        }
    }

    /// The matrices of any view. They are packed once, and again only after a write.
    pub fn matrices(&mut self, view: View) -> Result<Arc<[PackedWeights]>> {
        if let Some(packed) = self.packed.get(&view) {
            return Ok(Arc::clone(&packed.matrices));
        }
        let matrices = view.pack(self.read(view.addresses()))?;
        self.packed.insert(view, Packed { matrices: Arc::clone(&matrices), is_only_copy: false });
        Ok(matrices)
    }

    pub fn read(&mut self, addresses: Range<usize>) -> &[u8] {
        self.restore(|view| overlap(&view.addresses(), &addresses));
        // SAFETY: the range is inside the mapping. Nothing writes to a tensor while it is read.
        unsafe { slice::from_raw_parts(self.pointer(&addresses), addresses.len()) }
    }

    /// Gives bytes of which every one is about to be written.
    pub fn overwrite(&mut self, addresses: Range<usize>) -> &mut [u8] {
        let is_touched = |view: &View| overlap(&view.addresses(), &addresses);
        self.restore(|view| {
            is_touched(view) && (view.start < addresses.start || view.end > addresses.end)
        });
        self.packed.retain(|view, _| !is_touched(view));
        self.bytes_mut(addresses)
    }

    /// Brings back the bytes of the views that are `wanted`.
    fn restore(&mut self, wanted: impl Fn(&View) -> bool) {
        let mut all = std::mem::take(&mut self.packed);
        for (view, packed) in
            all.iter_mut().filter(|(view, packed)| packed.is_only_copy && wanted(view))
        {
            let places = self.bytes_mut(view.addresses()).chunks_exact_mut(view.matrix_bytes());
            for (matrix, bytes) in packed.matrices.iter().zip(places) {
                matrix.read_blocks(bytes).expect("it was packed from as many bytes");
            }
            packed.is_only_copy = false;
        }
        self.packed = all;
    }

    fn bytes_mut(&mut self, addresses: Range<usize>) -> &mut [u8] {
        // SAFETY: the range is inside the mapping. Nothing else uses a tensor while it is written,
        // and a product restores what it reads before it borrows that.
        unsafe { slice::from_raw_parts_mut(self.pointer(&addresses), addresses.len()) }
    }

    fn pointer(&self, addresses: &Range<usize>) -> *mut u8 {
        let start = self.base().addr();
        assert!(start <= addresses.start && addresses.end <= start + self.memory.len());
        self.base().with_addr(addresses.start)
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
