//! Reads a DLPack capsule. It is not consumed, so it keeps its tensor alive and frees it in the end.

use std::ffi::{CStr, c_void};
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};

use crate::array::Layout;
use crate::dtype::Dtype;
use crate::error::{Result, type_error, value_error};

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null if they are those of C's order.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`. The older `DLManagedTensor` starts with its tensor.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY: u64 = 1;

/// `kDLCPU`, and the memory that CUDA and ROCm pin.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

/// The capsule that `object` is or exports, if it does.
pub fn capsule_of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let py = object.py();
    if object.is_instance_of::<PyCapsule>() {
        return Ok(Some(object.clone()));
    }
    let Some(export) = object.getattr_opt(intern!(py, "__dlpack__"))? else { return Ok(None) };
    // PyTorch exports the values of a lazily negated tensor without their sign.
    if let Some(is_negated) = object.getattr_opt(intern!(py, "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return Err(PyTypeError::new_err("it is a negated view, so call `resolve_neg` first"));
    }
    match export.call((), Some(&[("max_version", (1, 0))].into_py_dict(py)?)) {
        // The protocol has consumers try again without it.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => export.call0(),
        exported => exported,
    }
    .map(Some)
}

pub fn layout_of(name: &str, capsule: &Bound<'_, PyAny>) -> Result<Layout> {
    let pointer = |kind: &CStr| {
        // SAFETY: both take any object, and the second fails only if the first says so.
        unsafe {
            let is_valid = ffi::PyCapsule_IsValid(capsule.as_ptr(), kind.as_ptr()) != 0;
            is_valid.then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), kind.as_ptr()))
        }
    };
    // SAFETY: a capsule of either name holds that structure, whose version always comes first.
    let (tensor, flags) = unsafe {
        match (pointer(c"dltensor"), pointer(c"dltensor_versioned")) {
            (Some(plain), _) => (&*plain.cast::<Tensor>(), 0),
            (_, Some(raw)) if raw.cast::<u32>().read() == 1 => {
                let Versioned { tensor, flags, .. } = &*raw.cast();
                (tensor, *flags)
            }
            _ => return Err(value_error(format!("`{name}` is not an unused capsule of DLPack 1"))),
        }
    };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        let device = if tensor.device_type == 2 {
            "cuda".into()
        } else {
            format!("DLPack's type {}", tensor.device_type)
        };
        return Err(value_error(format!(
            "`{name}` is on the device {device}, but must be on the cpu"
        )));
    }
    let dtype = match (tensor.code, tensor.lanes) {
        (code @ 0..=4, 1) => Dtype::new(
            ["int", "uint", "float", "handle", "bfloat"][usize::from(code)],
            tensor.bits.into(),
        ),
        (6, 1) => Dtype::new("bool", 8),
        _ => Dtype::new("other", usize::from(tensor.bits) * usize::from(tensor.lanes)),
    };
    let numbers = |start: *const i64| match tensor.ndim {
        // SAFETY: the tensor has so many sizes and strides.
        count @ 1.. => unsafe { slice::from_raw_parts(start, count as usize) },
        _ => &[],
    };
    if tensor.data.is_null() && !numbers(tensor.shape).contains(&0) {
        return Err(type_error(format!("`{name}` has no memory of its own, but must be an array")));
    }
    let shape = numbers(tensor.shape).iter().map(|&size| size as usize).collect();
    let data = tensor.data.wrapping_add(tensor.byte_offset as usize);
    let mut layout = Layout::in_order(data, dtype, shape, flags & READ_ONLY == 0);
    if !tensor.strides.is_null() {
        let in_bytes = |&stride: &i64| (stride as isize).wrapping_mul(dtype.bytes() as isize);
        layout.strides = numbers(tensor.strides).iter().map(in_bytes).collect();
    }
    Ok(layout)
}
