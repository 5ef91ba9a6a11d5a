//! The two buffer types.
//!
//! ggml takes a device's one type for both weights and results. Results must be in host memory, or
//! the CPU back end would have to copy each. Packed weights must not claim to be, or it would read
//! them. Weights are allocated for a list of tensors, and results by size. So [`PLAIN`] is the
//! device's type, and hands the lists on to [`PACKED`].

use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use std::{ptr, slice};

use qgemm::in_default_float_mode;

use crate::abi::{Buffer, BufferCalls, BufferType, Tensor, USAGE_WEIGHTS};
use crate::device::{DEVICE, name};
use crate::host::{host, log_error};
use crate::store::Store;
use crate::view::View;

pub static PLAIN: BufferType = BufferType {
    name,
    allocate: allocate_plain,
    allocate_for: Some(allocate_packed_for),
    alignment,
    sizes: [None; _],
    is_host,
    device: &DEVICE,
    context: 0,
};

pub static PACKED: BufferType =
    BufferType { name: packed_name, allocate: allocate_packed, allocate_for: None, ..PLAIN };

pub const CALLS: BufferCalls = BufferCalls {
    free: Some(free),
    base: Some(base),
    init_tensor: [None; _],
    fill: Some(fill),
    set: Some(set),
    get: Some(get),
    copies: [None; _],
    clear: Some(clear),
    reset_and_batches: [None; _],
};

pub fn is_ours(kind: *const BufferType) -> bool {
    ptr::eq(kind, &PLAIN) || ptr::eq(kind, &PACKED)
}

/// The store that holds this tensor, if one does.
pub fn store_of(tensor: &Tensor) -> Option<MutexGuard<'_, Store>> {
    // ggml makes empty buffers by itself, with no context.
    tensor.buffer().filter(|buffer| ptr::eq(buffer.kind, &PACKED) && buffer.size > 0).map(store)
}

fn store(buffer: &Buffer) -> MutexGuard<'_, Store> {
    // SAFETY: this is a buffer from `allocate_packed`, whose context lives until it is freed.
    unsafe { &*buffer.context.cast::<Mutex<Store>>() }.lock().expect("a panic aborts")
}

extern "C" fn packed_name(_: &BufferType) -> *const c_char {
    c"QGEMM_PACKED".as_ptr()
}

/// That of ggml's own buffers.
extern "C" fn alignment(_: &BufferType) -> usize {
    64
}

extern "C" fn is_host(kind: &BufferType) -> bool {
    ptr::eq(kind, &PLAIN)
}

extern "C" fn allocate_plain(kind: &'static BufferType, size: usize) -> *mut Buffer {
    let ggml = &host().ggml;
    // SAFETY: the buffer is null or ours alone, and the CPU's calls never look at its type.
    unsafe {
        let buffer = (ggml.backend_buft_alloc_buffer)((ggml.backend_cpu_buffer_type)(), size);
        if let Some(buffer) = buffer.as_mut() {
            buffer.kind = kind;
        }
        buffer
    }
}

unsafe extern "C" fn allocate_packed_for(
    _: &BufferType,
    tensors: *mut *mut Tensor,
    count: c_int,
) -> *mut Buffer {
    let ggml = &host().ggml;
    // SAFETY: the arguments are ggml's own.
    unsafe {
        // With `--device QGEMM`, llama.cpp asks for the KV cache too, which only the CPU can write.
        let is_cache = count > 0 && (**tensors).name.starts_with(b"cache_");
        let kind = if is_cache { (ggml.backend_cpu_buffer_type)() } else { &PACKED };
        (ggml.backend_buft_alloc_buffer_n)(kind, tensors, count)
    }
}

extern "C" fn allocate_packed(kind: &'static BufferType, size: usize) -> *mut Buffer {
    let Ok(store) = Store::new(size).inspect_err(log_error) else { return ptr::null_mut() };
    let context = Box::into_raw(Box::new(Mutex::new(store)));
    // SAFETY: these calls expect this context.
    unsafe { (host().ggml.backend_buffer_init)(kind, CALLS, context.cast(), size) }
}

unsafe extern "C" fn free(buffer: &Buffer) {
    // SAFETY: `allocate_packed` boxed it, and ggml frees a buffer once.
    drop(unsafe { Box::from_raw(buffer.context.cast::<Mutex<Store>>()) });
}

extern "C" fn base(buffer: &Buffer) -> *mut u8 {
    store(buffer).base()
}

fn addresses(tensor: &Tensor, offset: usize, size: usize) -> Range<usize> {
    let start = tensor.data.addr() + offset;
    start..start + size
}

extern "C" fn fill(buffer: &Buffer, tensor: &Tensor, value: u8, offset: usize, size: usize) {
    in_default_float_mode(|| store(buffer).overwrite(addresses(tensor, offset, size)).fill(value));
}

extern "C" fn clear(buffer: &Buffer, value: u8) {
    let mut store = store(buffer);
    let start = store.base().addr();
    store.overwrite(start..start + buffer.size).fill(value);
}

unsafe extern "C" fn set(
    buffer: &Buffer,
    tensor: &Tensor,
    data: *const u8,
    offset: usize,
    size: usize,
) {
    // Floats may be anything, unless the buffer is one of weights.
    let is_weights =
        |view: &View| view.format.block_len() > 1 || buffer.usage == USAGE_WEIGHTS && view.n > 1;
    let weights = View::of(tensor).filter(|view| tensor.view_source.is_null() && is_weights(view));
    // SAFETY: ggml passes `size` bytes, which is not zero.
    let data = unsafe { slice::from_raw_parts(data, size) };
    let start = addresses(tensor, offset, size).start;
    in_default_float_mode(|| store(buffer).set(start, data, weights));
}

unsafe extern "C" fn get(
    buffer: &Buffer,
    tensor: &Tensor,
    out: *mut u8,
    offset: usize,
    size: usize,
) {
    let mut store = store(buffer);
    let bytes = in_default_float_mode(|| store.read(addresses(tensor, offset, size)));
    // SAFETY: ggml passes room for `size` bytes.
    unsafe { out.copy_from(bytes.as_ptr(), size) };
}
