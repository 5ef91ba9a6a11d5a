//! ggml's structures, in version 3 of its back-end API.
//!
//! A reference to one of them stands for ggml's promise that it, and all it points to, is valid.
//! So the callbacks take references, and are safe functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;

pub const API_VERSION: c_int = 3;

pub const STATUS_SUCCESS: c_int = 0;
pub const STATUS_FAILED: c_int = -1;

pub const DEVICE_CPU: c_int = 0;
pub const DEVICE_ACCELERATOR: c_int = 3;

pub const USAGE_WEIGHTS: c_int = 1;
pub const USAGE_COMPUTE: c_int = 2;

pub const FLAG_INPUT: i32 = 1;
pub const FLAG_COMPUTE: i32 = 16;

pub const TYPE_F32: u32 = 0;
pub const TYPE_I32: u32 = 26;

/// Optional callbacks that this back end leaves out.
type Absent<const COUNT: usize> = [Option<extern "C" fn()>; COUNT];

#[repr(C)]
pub struct Tensor {
    pub kind: u32,
    pub buffer: *const Buffer,
    /// The elements and the stride in bytes along each dimension, innermost first.
    pub sizes: [usize; 4],
    pub strides: [usize; 4],
    pub op: c_int,
    pub op_params: [i32; 16],
    pub flags: i32,
    pub sources: [*const Tensor; 10],
    pub view_source: *const Tensor,
    pub view_offset: usize,
    pub data: *mut u8,
    pub name: [u8; 64],
    pub extra: *mut c_void,
    pub padding: [u8; 8],
}

impl Tensor {
    pub fn source(&self, index: usize) -> Option<&Self> {
        // SAFETY: a tensor's sources are null or live as long as it does.
        unsafe { self.sources[index].as_ref() }
    }

    /// The tensor that owns the memory.
    pub fn root(&self) -> &Self {
        // SAFETY: as for a source. ggml never makes a view of a view.
        unsafe { self.view_source.as_ref() }.unwrap_or(self)
    }

    pub fn buffer(&self) -> Option<&Buffer> {
        // SAFETY: a buffer outlives the use of its tensors.
        unsafe { self.root().buffer.as_ref() }
    }

    pub fn name(&self) -> &str {
        CStr::from_bytes_until_nul(&self.name)
            .ok()
            .and_then(|name| name.to_str().ok())
            .unwrap_or("")
    }

    /// The addresses from its first byte to its last, if a row takes so many bytes.
    pub fn extent(&self, row_bytes: usize) -> Range<usize> {
        let start = self.data.addr();
        if self.sizes.contains(&0) {
            return start..start;
        }
        let last_row: usize = (1..4).map(|axis| (self.sizes[axis] - 1) * self.strides[axis]).sum();
        start..start + last_row + row_bytes
    }
}

#[repr(C)]
pub struct BufferType {
    pub name: extern "C" fn(&Self) -> *const c_char,
    pub allocate: extern "C" fn(&'static Self, usize) -> *mut Buffer,
    pub allocate_for: Option<unsafe extern "C" fn(&Self, *mut *mut Tensor, c_int) -> *mut Buffer>,
    pub alignment: extern "C" fn(&Self) -> usize,
    pub sizes: Absent<3>,
    pub is_host: extern "C" fn(&Self) -> bool,
    pub device: &'static Device,
    pub context: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct BufferCalls {
    pub free: Option<unsafe extern "C" fn(&Buffer)>,
    pub base: Option<extern "C" fn(&Buffer) -> *mut u8>,
    pub init_tensor: Absent<1>,
    pub fill: Option<extern "C" fn(&Buffer, &Tensor, u8, usize, usize)>,
    pub set: Option<unsafe extern "C" fn(&Buffer, &Tensor, *const u8, usize, usize)>,
    pub get: Option<unsafe extern "C" fn(&Buffer, &Tensor, *mut u8, usize, usize)>,
    pub copies: Absent<3>,
    pub clear: Option<extern "C" fn(&Buffer, u8)>,
    pub reset_and_batches: Absent<4>,
}

#[repr(C)]
pub struct Buffer {
    pub calls: BufferCalls,
    /// It may be another back end's, so it is only compared.
    pub kind: *const BufferType,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: c_int,
}

#[repr(C)]
pub struct Backend {
    pub guid: &'static [u8; 16],
    pub name: extern "C" fn(&Self) -> *const c_char,
    pub free: unsafe extern "C" fn(*mut Self),
    pub transfers: Absent<4>,
    pub copy: unsafe extern "C" fn(*mut c_void, *mut c_void, *const Tensor, *mut Tensor) -> bool,
    pub synchronize_and_plans: Absent<5>,
    pub compute: unsafe extern "C" fn(&Self, *mut c_void) -> c_int,
    pub events_and_optimize: Absent<3>,
    pub device: &'static Device,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct Properties {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory: [usize; 2],
    pub kind: c_int,
    pub id: *const c_char,
    /// Asynchronous calls, pinned buffers, buffers of mapped files, and events.
    pub capabilities: [bool; 4],
    pub loads_from_mapping: bool,
}

#[repr(C)]
pub struct Device {
    pub name: extern "C" fn(&Self) -> *const c_char,
    pub description: extern "C" fn(&Self) -> *const c_char,
    pub memory: unsafe extern "C" fn(&Self, *mut usize, *mut usize),
    pub kind: extern "C" fn(&Self) -> c_int,
    pub properties: unsafe extern "C" fn(&Self, *mut Properties),
    pub new_backend: extern "C" fn(&'static Self, *const c_char) -> *mut Backend,
    pub buffer_type: extern "C" fn(&Self) -> &'static BufferType,
    pub host_buffers: Absent<2>,
    pub supports_op: extern "C" fn(&Self, &Tensor) -> bool,
    pub supports_buffer_type: unsafe extern "C" fn(&Self, *const BufferType) -> bool,
    pub offload_and_events: Absent<4>,
    pub registration: &'static Registration,
    pub context: usize,
}

#[repr(C)]
pub struct Registration {
    pub api_version: c_int,
    pub name: extern "C" fn(&Self) -> *const c_char,
    pub device_count: extern "C" fn(&Self) -> usize,
    pub device: extern "C" fn(&Self, usize) -> &'static Device,
    pub function: unsafe extern "C" fn(&Self, *const c_char) -> *const c_void,
    pub context: usize,
}

/// How a context of tensors gets its memory.
#[repr(C)]
pub struct ContextSettings {
    pub bytes: usize,
    pub memory: *mut c_void,
    pub allocates_no_data: bool,
}

/// What each of the CPU back end's threads calls for a custom operation.
pub type CustomOp = unsafe extern "C" fn(*mut Tensor, c_int, c_int, *mut c_void);
