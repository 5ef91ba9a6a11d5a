//! The one device that ggml is offered.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use crate::abi::{
    API_VERSION, BufferType, DEVICE_ACCELERATOR, Device, Properties, Registration, Tensor,
};
use crate::host::host;
use crate::{backend, buffer, support};

pub static REGISTRATION: Registration =
    Registration { api_version: API_VERSION, name, device_count, device, function, context: 0 };

/// llama.cpp offers each weight that is not on a GPU to accelerators first.
pub static DEVICE: Device = Device {
    name,
    description,
    memory,
    kind,
    properties,
    new_backend: backend::new,
    buffer_type,
    host_buffers: [None; _],
    supports_op,
    supports_buffer_type,
    offload_and_events: [None; _],
    registration: &REGISTRATION,
    context: 0,
};

pub extern "C" fn name<T>(_: &T) -> *const c_char {
    c"QGEMM".as_ptr()
}

extern "C" fn device_count(_: &Registration) -> usize {
    1
}

extern "C" fn device(_: &Registration, _index: usize) -> &'static Device {
    &DEVICE
}

unsafe extern "C" fn function(_: &Registration, name: *const c_char) -> *const c_void {
    // SAFETY: ggml passes a C string.
    let is_known = unsafe { CStr::from_ptr(name) } == c"ggml_backend_set_n_threads";
    if is_known { backend::set_threads as *const c_void } else { ptr::null() }
}

extern "C" fn description(_: &Device) -> *const c_char {
    concat!("qgemm ", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// It has no memory but the CPU's.
unsafe extern "C" fn memory(_: &Device, free: *mut usize, total: *mut usize) {
    // SAFETY: ggml passes room for both.
    unsafe { (*free, *total) = (0, 0) };
}

extern "C" fn kind(_: &Device) -> c_int {
    DEVICE_ACCELERATOR
}

unsafe extern "C" fn properties(device: &Device, out: *mut Properties) {
    let properties = Properties {
        name: name(device),
        description: description(device),
        memory: [0; _],
        kind: kind(device),
        id: ptr::null(),
        capabilities: [false; _],
        loads_from_mapping: true,
    };
    // SAFETY: ggml passes room for them.
    unsafe { out.write(properties) };
}

extern "C" fn buffer_type(_: &Device) -> &'static BufferType {
    &buffer::PLAIN
}

extern "C" fn supports_op(_: &Device, op: &Tensor) -> bool {
    support::supports(host().ops, op)
}

unsafe extern "C" fn supports_buffer_type(_: &Device, kind: *const BufferType) -> bool {
    // Without OpenMP, X is to be copied here, because that lends us the CPU back end's threads.
    let takes_any_host = host().parallel.is_some();
    // SAFETY: ggml passes a buffer type.
    buffer::is_ours(kind) || takes_any_host && unsafe { (host().ggml.backend_buft_is_host)(kind) }
}
