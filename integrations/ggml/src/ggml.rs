//! A ggml, as its thin part describes it, and its tensors. `thin.cpp` repeats the C structures.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;

use crate::buffer::Buffer;

pub type Opaque = *mut c_void;

// GGUF files hold these numbers, so they never change.
pub const TYPE_F32: u32 = 0;
pub const TYPE_I32: u32 = 26;

/// Where fields lie in a `ggml_tensor` and in a `ggml_backend_buffer`, in bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Offsets {
    pub kind: usize,
    pub buffer: usize,
    pub sizes: usize,
    pub strides: usize,
    pub op: usize,
    pub op_params: usize,
    pub sources: usize,
    pub view_source: usize,
    pub view_offset: usize,
    pub data: usize,
    pub name: usize,
    pub buffer_type: usize,
    pub buffer_context: usize,
}

/// The numbers of operations.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ops {
    pub mul_mat: c_int,
    pub mul_mat_id: c_int,
    pub flash_attention: c_int,
    /// Those that touch no data.
    pub views: [c_int; 5],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ggml {
    pub offsets: Offsets,
    pub ops: Ops,
    pub most_sources: c_int,
    pub usage_weights: c_int,
    /// The extra buffer type that is ours.
    pub buffer_type: Opaque,
    pub barrier: unsafe extern "C" fn(pool: Opaque),
    pub bytes_of: unsafe extern "C" fn(tensor: Opaque) -> usize,
    pub type_name: unsafe extern "C" fn(kind: u32) -> *const c_char,
    pub usage_of: unsafe extern "C" fn(buffer: Opaque) -> c_int,
    pub is_host: unsafe extern "C" fn(buffer: Opaque) -> bool,
    /// Whether a GPU would run this product, if our buffer type did not take its weights.
    pub would_run_on_gpu: unsafe extern "C" fn(buffer_type: Opaque, op: Opaque) -> bool,
}

// SAFETY: the buffer type is only compared and handed back, and any thread may call the functions.
unsafe impl Sync for Ggml {}

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    raw: NonNull<c_void>,
    pub ggml: &'a Ggml,
}

/// Where a tensor's data is.
pub enum Place<'a> {
    Elsewhere,
    /// In an empty buffer of our type, which is how a program asks whether we want some weights.
    Offered,
    /// In an empty buffer of weights. llama.cpp loads a model so to see how much memory it needs.
    DryRun,
    Ours(&'a Buffer),
}

impl<'a> Tensor<'a> {
    /// # Safety
    ///
    /// `raw` must be null or a tensor of this ggml, which lives for `'a` with all that it points to.
    pub unsafe fn new(ggml: &'a Ggml, raw: Opaque) -> Option<Self> {
        Some(Self { raw: NonNull::new(raw)?, ggml })
    }

    pub fn raw(self) -> Opaque {
        self.raw.as_ptr()
    }

    /// `T` is always the type of the field at `offset`.
    fn field<T>(self, offset: usize) -> T {
        // SAFETY: the thin part vouches for the offsets, and `new`'s caller for the tensor.
        unsafe { self.raw.byte_add(offset).cast().read() }
    }

    fn tensor_at(self, offset: usize) -> Option<Self> {
        // SAFETY: a tensor's sources live as long as it does.
        unsafe { Self::new(self.ggml, self.field(offset)) }
    }

    pub fn kind(self) -> u32 {
        self.field(self.ggml.offsets.kind)
    }

    pub fn type_name(self) -> &'a str {
        // SAFETY: the type is one of this ggml's, whose names are static C strings.
        unsafe { CStr::from_ptr((self.ggml.type_name)(self.kind())) }.to_str().unwrap_or_default()
    }

    /// The elements along each dimension, innermost first.
    pub fn sizes(self) -> [usize; 4] {
        self.field(self.ggml.offsets.sizes)
    }

    /// In bytes.
    pub fn strides(self) -> [usize; 4] {
        self.field(self.ggml.offsets.strides)
    }

    /// Whether its blocks follow each other with nothing between, if one block has so many elements.
    pub fn is_contiguous(self, block_len: usize, block_bytes: usize) -> bool {
        let [k, outer @ ..] = self.sizes();
        let mut axes = [k / block_len].into_iter().chain(outer).zip(self.strides());
        let next =
            |expected, (size, stride)| (size == 1 || stride == expected).then(|| size * expected);
        axes.try_fold(block_bytes, next).is_some()
    }

    pub fn op(self) -> c_int {
        self.field(self.ggml.offsets.op)
    }

    pub fn op_params(self) -> [i32; 8] {
        self.field(self.ggml.offsets.op_params)
    }

    /// The last two of its sixteen parameters, which no operation of ours has a use for.
    pub fn spare_bytes(self) -> Opaque {
        self.raw().wrapping_byte_add(self.ggml.offsets.op_params + 14 * size_of::<i32>())
    }

    pub fn source(self, index: usize) -> Option<Self> {
        assert!(index < self.ggml.most_sources as usize);
        self.tensor_at(self.ggml.offsets.sources + index * size_of::<Opaque>())
    }

    /// The tensor that owns the memory, if this is a view. ggml never makes a view of a view.
    pub fn viewed(self) -> Option<Self> {
        self.tensor_at(self.ggml.offsets.view_source)
    }

    pub fn root(self) -> Self {
        self.viewed().unwrap_or(self)
    }

    /// It is for labels only.
    pub fn name(self) -> &'a str {
        // SAFETY: the field is a C string.
        let name = unsafe { CStr::from_ptr(self.raw().byte_add(self.ggml.offsets.name).cast()) };
        name.to_str().unwrap_or_default()
    }

    /// That of its first byte. A view's is worked out anew, since its root may have moved.
    pub fn address(self) -> usize {
        let Offsets { data, view_offset, .. } = self.ggml.offsets;
        match self.viewed() {
            Some(root) => root.field::<usize>(data) + self.field::<usize>(view_offset),
            None => self.field(data),
        }
    }

    /// # Safety
    ///
    /// Its data must lie there. If that is a change, no other thread may be using the tensor.
    pub unsafe fn set_address(self, address: usize) {
        if self.field::<usize>(self.ggml.offsets.data) != address {
            // SAFETY: the caller's promise. ggml's tensors are never in read-only memory.
            unsafe { self.raw.byte_add(self.ggml.offsets.data).cast().write(address) };
        }
    }

    /// From its first byte to its last.
    pub fn bytes(self) -> usize {
        // SAFETY: it only reads the tensor.
        unsafe { (self.ggml.bytes_of)(self.raw()) }
    }

    pub fn addresses(self) -> Range<usize> {
        self.address()..self.address() + self.bytes()
    }

    fn buffer(self) -> Option<Opaque> {
        Some(self.root().field::<Opaque>(self.ggml.offsets.buffer)).filter(|raw| !raw.is_null())
    }

    /// Whether the program has marked its buffer as one of weights.
    pub fn is_weights(self) -> bool {
        // SAFETY: a buffer outlives the use of its tensors.
        self.buffer()
            .is_some_and(|raw| unsafe { (self.ggml.usage_of)(raw) } == self.ggml.usage_weights)
    }

    /// Whether its buffer holds it as plain bytes. ggml's own extra buffers do not.
    pub fn is_plain(self) -> bool {
        // SAFETY: a buffer outlives the use of its tensors.
        self.buffer().is_some_and(|raw| unsafe { (self.ggml.is_host)(raw) })
    }

    pub fn place(self) -> Place<'a> {
        let Some(buffer) = self.buffer() else { return Place::Elsewhere };
        let Offsets { buffer_type, buffer_context, .. } = self.ggml.offsets;
        // SAFETY: a buffer outlives the use of its tensors, and both fields are pointers.
        let pointer_at = |offset| unsafe { buffer.byte_add(offset).cast::<Opaque>().read() };
        if pointer_at(buffer_type) != self.ggml.buffer_type {
            return Place::Elsewhere;
        }
        // SAFETY: a buffer of our type has a `Buffer` as its context, unless ggml made it, empty.
        match unsafe { pointer_at(buffer_context).cast::<Buffer>().as_ref() } {
            Some(buffer) => Place::Ours(buffer),
            None if self.is_weights() => Place::DryRun,
            None => Place::Offered,
        }
    }
}
