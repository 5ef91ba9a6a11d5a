//! Our buffer type, its buffers and the two classes of `traits.h`, as C++ would lay them out.

use std::ffi::c_char;
use std::mem::offset_of;
use std::{ptr, slice};

use super::abi::{Abi, MOST_WORDS, Vector, WORD, slot};
use crate::buffer::{self, Buffer};
use crate::extension::{self, Extension};
use crate::ggml::{Ggml, Opaque};
use crate::team::Thread;

/// All that we have in one ggml. It is never freed.
#[repr(C)]
struct Joined {
    /// A `ggml_backend_buffer_type`.
    buffer_type: [usize; MOST_WORDS],
    // An object of either class is just a pointer to its methods.
    extra_buffer_type: &'static ExtraBufferType,
    tensor_traits: &'static TensorTraits,
    extension: &'static Extension,
    abi: Abi,
}

/// ggml destroys neither object, and asks neither for its class.
#[repr(C)]
struct ExtraBufferType {
    destructors: [usize; 2],
    supports_op: unsafe extern "C" fn(this: Opaque, device: Opaque, op: Opaque) -> bool,
    get_tensor_traits: unsafe extern "C" fn(this: Opaque, op: Opaque) -> Opaque,
}

#[repr(C)]
struct TensorTraits {
    destructors: [usize; 2],
    work_size: extern "C" fn() -> bool,
    compute_forward: unsafe extern "C" fn(this: Opaque, thread: *const Thread, op: Opaque) -> bool,
}

const EXTRA_BUFFER_TYPE: usize = offset_of!(Joined, extra_buffer_type);
const TENSOR_TRAITS: usize = offset_of!(Joined, tensor_traits);

/// Puts our buffer type at the front of ggml's list. `None` if memory runs out.
pub fn register(abi: Abi) -> Option<()> {
    // SAFETY: it returns a static vector. No graph is reading it: programs ask for the list before
    // they compute. Its old elements are left allocated, and the new come from its own allocator.
    unsafe {
        let list = (abi.extra_buffer_types)();
        let others = (*list).as_slice();
        let start = ptr::NonNull::new((abi.operator_new)((1 + others.len()) * WORD, &0))?.as_ptr();
        start.write(new_buffer_type(abi));
        start.add(1).copy_from(others.as_ptr(), others.len());
        let end = start.add(1 + others.len());
        list.write(Vector { start, end, end_of_room: end });
    }
    Some(())
}

fn new_buffer_type(abi: Abi) -> Opaque {
    let place = Box::into_raw(Box::<Joined>::new_uninit()).cast::<Joined>();
    let (mut buffer_type, calls) = ([0; MOST_WORDS], abi.buffer_type_calls.len());
    buffer_type[..calls].copy_from_slice(&abi.buffer_type_calls);
    (buffer_type[0], buffer_type[1]) = (name as *const () as usize, allocate as *const () as usize);
    buffer_type[calls] = abi.device.expose_provenance();
    buffer_type[calls + 1] = place.expose_provenance() + EXTRA_BUFFER_TYPE;
    let joined = Joined {
        buffer_type,
        extra_buffer_type: &ExtraBufferType { destructors: [0; _], supports_op, get_tensor_traits },
        tensor_traits: &TensorTraits { destructors: [0; _], work_size, compute_forward },
        extension: extension::qgemm_ggml_new(&Ggml { buffer_type: place.cast(), ..abi.ggml }),
        abi,
    };
    // SAFETY: it was allocated above.
    unsafe { place.write(joined) };
    place.cast()
}

/// # Safety
///
/// `field` must point to the field at `offset` of a [`Joined`].
unsafe fn joined(field: Opaque, offset: usize) -> &'static Joined {
    // SAFETY: the caller's promise.
    unsafe { &*field.byte_sub(offset).cast() }
}

pub extern "C" fn name() -> *const c_char {
    c"QGEMM".as_ptr()
}

unsafe extern "C" fn supports_op(this: Opaque, _: Opaque, op: Opaque) -> bool {
    // SAFETY: ggml calls a method on its own object, with one of its tensors.
    unsafe { extension::qgemm_ggml_supports(joined(this, EXTRA_BUFFER_TYPE).extension, op) }
}

unsafe extern "C" fn get_tensor_traits(this: Opaque, op: Opaque) -> Opaque {
    // SAFETY: as in `supports_op`. Both objects are fields of one structure.
    unsafe {
        let is_ours = extension::qgemm_ggml_claims(joined(this, EXTRA_BUFFER_TYPE).extension, op);
        if is_ours { this.byte_add(TENSOR_TRAITS - EXTRA_BUFFER_TYPE) } else { ptr::null_mut() }
    }
}

/// Leaves ggml's own size in place, so that it can still compute what we turn out to decline.
extern "C" fn work_size() -> bool {
    false
}

unsafe extern "C" fn compute_forward(this: Opaque, thread: *const Thread, op: Opaque) -> bool {
    // SAFETY: as in `supports_op`. Where ggml has a reference mode, its flag follows those fields.
    unsafe {
        let Joined { extension, abi, .. } = joined(this, TENSOR_TRAITS);
        let wants_reference = abi.has_reference_mode && thread.add(1).cast::<u8>().read() != 0;
        extension::qgemm_ggml_compute(extension, op, &*thread, wants_reference)
    }
}

pub unsafe extern "C" fn would_run_on_gpu(buffer_type: Opaque, op: Opaque) -> bool {
    // SAFETY: the extension passes our buffer type and an offer. The list no longer changes.
    unsafe {
        let abi = &joined(buffer_type, 0).abi;
        let all = (*(abi.extra_buffer_types)()).as_slice().iter().copied();
        abi.gpus.would_run_on_gpu(op, all.filter(|&other| other != buffer_type && !other.is_null()))
    }
}

/// ggml wraps our [`Buffer`] as if it were memory, which makes it the context. We replace the rest.
unsafe extern "C" fn allocate(buffer_type: Opaque, bytes: usize) -> *mut usize {
    // SAFETY: ggml passes our buffer type. `Abi::of` has checked the shape of the new structure.
    unsafe {
        let Joined { extension, abi, .. } = joined(buffer_type, 0);
        let context = extension::qgemm_ggml_allocate(extension, bytes);
        if context.is_null() {
            return ptr::null_mut();
        }
        let (raw, calls) =
            ((abi.wrap_memory)(context.cast(), bytes), abi.ggml.offsets.buffer_type / WORD);
        let words = slice::from_raw_parts_mut(raw.cast::<*const ()>(), calls + 1);
        words.fill(ptr::null());
        words[slot::FREE] = free as _;
        words[slot::BASE] = base as _;
        words[slot::FILL] = fill as _;
        words[slot::SET] = set as _;
        words[slot::GET] = get as _;
        words[abi.clear_slot] = clear as _;
        words[calls] = buffer_type.cast_const().cast();
        raw
    }
}

/// The context of one of our buffers. Where it lies differs between ggmls, but after `get`
/// the words that are not null are `clear`, the buffer type and the context.
///
/// # Safety
///
/// `raw` must be from [`allocate`].
unsafe fn context(raw: *const *mut Buffer) -> *mut Buffer {
    // SAFETY: the caller's promise.
    unsafe {
        let words = (slot::GET + 1..).map(|index| raw.add(index).read());
        words.filter(|word| !word.is_null()).nth(2).unwrap_or_default()
    }
}

unsafe extern "C" fn free(raw: *const *mut Buffer) {
    // SAFETY: ggml passes the buffer whose call this is, here and below. It frees each once.
    buffer::qgemm_ggml_free(unsafe { Box::from_raw(context(raw)) });
}

unsafe extern "C" fn base(raw: *const *mut Buffer) -> *mut u8 {
    // SAFETY: as in `free`.
    buffer::qgemm_ggml_base(unsafe { &*context(raw) })
}

unsafe extern "C" fn clear(raw: *const *mut Buffer, value: u8) {
    // SAFETY: as in `free`.
    buffer::qgemm_ggml_clear(unsafe { &*context(raw) }, value);
}

unsafe extern "C" fn fill(
    raw: *const *mut Buffer,
    tensor: Opaque,
    value: u8,
    at: usize,
    size: usize,
) {
    // SAFETY: as in `free`.
    unsafe { buffer::qgemm_ggml_fill(&*context(raw), tensor, value, at, size) };
}

unsafe extern "C" fn set(
    raw: *const *mut Buffer,
    tensor: Opaque,
    data: *const u8,
    at: usize,
    size: usize,
) {
    // SAFETY: as in `free`.
    unsafe { buffer::qgemm_ggml_set(&*context(raw), tensor, data, at, size) };
}

unsafe extern "C" fn get(
    raw: *const *mut Buffer,
    tensor: Opaque,
    out: *mut u8,
    at: usize,
    size: usize,
) {
    // SAFETY: as in `free`.
    unsafe { buffer::qgemm_ggml_get(&*context(raw), tensor, out, at, size) };
}
