//! What we assume of a ggml that is already built, and the checks of it.
//!
//! Its tables of calls have grown several times, at times without a new version. So they are not
//! declared here. Those of its own CPU buffer are copied, once they prove to have the usual shape.

use std::ffi::{CStr, c_char, c_int};
use std::{ptr, slice};

use anyhow::{Context, Result, ensure};

use super::gpu;
use super::libraries::Library;
use crate::ggml::{Ggml, Offsets, Opaque, Ops};

/// Of the back-end API.
const NEWEST_VERSION: c_int = 3;

/// More words than any of these structures has.
pub const MOST_WORDS: usize = 64;

pub const WORD: usize = size_of::<usize>();

/// A `ggml_tensor` has not changed since 2024. The buffer's two fields are found at run time.
pub const TENSOR: Offsets = Offsets {
    kind: 0,
    buffer: 8,
    sizes: 16,
    strides: 48,
    op: 80,
    op_params: 84,
    sources: 152,
    view_source: 232,
    view_offset: 240,
    data: 248,
    name: 256,
    buffer_type: 0,
    buffer_context: 0,
};

/// The first calls of a buffer, which no version has moved.
pub mod slot {
    pub const FREE: usize = 0;
    pub const BASE: usize = 1;
    pub const FILL: usize = 3;
    pub const SET: usize = 4;
    pub const GET: usize = 5;
}

/// A `std::vector` of buffer types, in GCC's and in LLVM's library.
#[repr(C)]
pub struct Vector {
    pub start: *mut Opaque,
    pub end: *mut Opaque,
    pub end_of_room: *mut Opaque,
}

impl Vector {
    pub fn as_slice(&self) -> &[Opaque] {
        if self.start.is_null() {
            return &[];
        }
        // SAFETY: these come only from ggml, whose vector holds its elements between the two.
        unsafe { slice::from_raw_parts(self.start, self.end.offset_from_unsigned(self.start)) }
    }
}

pub struct Abi {
    pub version: c_int,
    /// Our buffer type is not yet in it.
    pub ggml: Ggml,
    /// The CPU's.
    pub device: Opaque,
    /// The calls of the CPU's buffer type, without `is_host`.
    pub buffer_type_calls: Vec<usize>,
    /// Where a buffer has the call that clears it.
    pub clear_slot: usize,
    pub wrap_memory: unsafe extern "C" fn(Opaque, usize) -> *mut usize,
    pub extra_buffer_types: unsafe extern "C" fn() -> *mut Vector,
    /// C++'s, since the vector frees its memory at exit.
    pub operator_new: unsafe extern "C" fn(usize, &u8) -> *mut Opaque,
    pub gpus: gpu::Calls,
    /// Whether a thread's parameters go on with `use_ref`.
    pub has_reference_mode: bool,
}

impl Abi {
    pub fn of(library: &Library) -> Result<Self> {
        // SAFETY: each function has the type that ggml's headers give it, and ggml stays loaded.
        // Every version of a back end's registration starts with its number.
        unsafe {
            let cpu: unsafe extern "C" fn() -> *const c_int =
                library.function("ggml_backend_cpu_reg")?;
            let extra_buffer_types =
                library.function("_Z39ggml_backend_cpu_get_extra_buffer_typesv")?;
            let version = *cpu();
            ensure!(version <= NEWEST_VERSION, "it has version {version} of the back-end API");
            check_classes(library)?;
            check_tensor(library)?;

            let device_of: unsafe extern "C" fn(*const c_int, usize) -> Opaque =
                library.function("ggml_backend_reg_dev_get")?;
            let buffer_type = field_read_by(library, "ggml_backend_buffer_get_type")?;
            let wrap_memory = library.function("ggml_backend_cpu_buffer_from_ptr")?;
            let ggml = Ggml {
                offsets: Offsets { buffer_type, buffer_context: buffer_type + WORD, ..TENSOR },
                ops: find_ops(library)?,
                most_sources: 10,
                usage_weights: 1,
                buffer_type: ptr::null_mut(),
                barrier: library.function("ggml_barrier")?,
                bytes_of: library.function("ggml_nbytes")?,
                type_name: library.function("ggml_type_name")?,
                usage_of: library.function("ggml_backend_buffer_get_usage")?,
                is_host: library.function("ggml_backend_buffer_is_host")?,
                would_run_on_gpu: super::classes::would_run_on_gpu,
            };
            Ok(Self {
                version,
                ggml,
                device: device_of(cpu(), 0),
                buffer_type_calls: buffer_type_calls(library)?,
                clear_slot: clear_slot(library, wrap_memory, buffer_type / WORD)?,
                wrap_memory,
                extra_buffer_types,
                operator_new: library.function("_ZnwmRKSt9nothrow_t")?,
                gpus: gpu::Calls::find(library)?,
                has_reference_mode: library.address("ggml_backend_cpu_set_use_ref").is_some(),
            })
        }
    }
}

/// Each class of `traits.h` has two words of header, two destructors and two methods.
fn check_classes(library: &Library) -> Result<()> {
    let tables = ["_ZTVN4ggml3cpu17extra_buffer_typeE", "_ZTVN4ggml3cpu13tensor_traitsE"];
    let is_usual = |table: &&str| library.size_of(table) == Some(6 * WORD);
    ensure!(tables.iter().all(is_usual), "its extra buffer types have other methods");
    Ok(())
}

fn check_tensor(library: &Library) -> Result<()> {
    ensure!(
        field_read_by(library, "ggml_get_data")? == TENSOR.data,
        "its tensors have other fields"
    );
    Ok(())
}

/// The offset of the field that an accessor returns. It is given words that hold their own offsets.
fn field_read_by(library: &Library, accessor: &str) -> Result<usize> {
    let offsets: [usize; MOST_WORDS] = std::array::from_fn(|word| word * WORD);
    // SAFETY: it returns one pointer from a structure that is smaller than `offsets`.
    let offset =
        unsafe { library.function::<unsafe extern "C" fn(&_) -> usize>(accessor)?(&offsets) };
    ensure!(offset < size_of_val(&offsets) - 2 * WORD, "{accessor} does not read a field");
    Ok(offset)
}

fn filled_slots(calls: &[usize]) -> Vec<usize> {
    (0..calls.len()).filter(|&slot| calls[slot] != 0).collect()
}

/// The CPU's has a name, an allocator, an alignment and `is_host`. A device and a context follow.
fn buffer_type_calls(library: &Library) -> Result<Vec<usize>> {
    let count = field_read_by(library, "ggml_backend_buft_get_device")? / WORD;
    // SAFETY: it returns a static structure, whose calls come before its device.
    let mut calls = unsafe {
        let cpu: unsafe extern "C" fn() -> *const usize =
            library.function("ggml_backend_cpu_buffer_type")?;
        slice::from_raw_parts(cpu(), count).to_vec()
    };
    let [0, 1, _alignment, is_host] = filled_slots(&calls)[..] else {
        anyhow::bail!("its buffer types have other calls");
    };
    calls[is_host] = 0;
    Ok(calls)
}

/// A buffer around some memory has `count` calls, then its type, and then that memory as its context.
/// After the first calls it has two more, to copy and to clear.
fn clear_slot(
    library: &Library,
    wrap_memory: unsafe extern "C" fn(Opaque, usize) -> *mut usize,
    count: usize,
) -> Result<usize> {
    #[repr(align(64))]
    struct Aligned;
    let memory = ptr::dangling_mut::<Aligned>();
    // SAFETY: the buffer has at least these words. It is freed without touching its memory.
    let words = unsafe {
        let free: unsafe extern "C" fn(*mut usize) =
            library.function("ggml_backend_buffer_free")?;
        let buffer = wrap_memory(memory.cast(), 1);
        let words = slice::from_raw_parts(buffer, count + 2).to_vec();
        free(buffer);
        words
    };
    match filled_slots(&words[..count])[..] {
        [slot::BASE, slot::FILL, slot::SET, slot::GET, _copy, clear]
            if words[count + 1] == memory.addr() =>
        {
            Ok(clear)
        }
        _ => anyhow::bail!("its buffers have other calls"),
    }
}

/// Their numbers change from one ggml to the next.
fn find_ops(library: &Library) -> Result<Ops> {
    /// Every ggml has more operations than this, and has the wanted ones among them.
    const SEARCHED: c_int = 80;
    // SAFETY: that is its type.
    let name_of: unsafe extern "C" fn(c_int) -> *const c_char =
        unsafe { library.function("ggml_op_name") }?;
    let number = |name: &CStr| {
        // SAFETY: the number is that of an operation, and its name is a static C string.
        let found = (0..SEARCHED).find(|&op| unsafe { CStr::from_ptr(name_of(op)) } == name);
        found.with_context(|| format!("it lacks the operation {name:?}"))
    };
    let [none, reshape, view, permute, transpose] =
        [c"NONE", c"RESHAPE", c"VIEW", c"PERMUTE", c"TRANSPOSE"].map(number);
    Ok(Ops {
        mul_mat: number(c"MUL_MAT")?,
        mul_mat_id: number(c"MUL_MAT_ID")?,
        flash_attention: number(c"FLASH_ATTN_EXT")?,
        views: [none?, reshape?, view?, permute?, transpose?],
    })
}
