//! Matrices of floats.

use std::ffi::c_void;
use std::ops::Range;

use qgemm::{Element, MatMut, MatRef};

use crate::pointers::{checked, slice};
use crate::status::{Result, invalid};

/// Elements are `float`.
pub const QGEMM_TYPE_F32: u32 = 0;
/// IEEE half precision.
pub const QGEMM_TYPE_F16: u32 = 1;
/// bfloat16.
pub const QGEMM_TYPE_BF16: u32 = 2;
/// Only in a `qgemm_tensor`, or with a `qgemm_calibration`.
pub const QGEMM_TYPE_U8: u32 = 3;
/// Only in a `qgemm_tensor`, or with a `qgemm_calibration`.
pub const QGEMM_TYPE_I8: u32 = 4;
/// Only in a `qgemm_tensor`.
pub const QGEMM_TYPE_I32: u32 = 5;
/// Only in a `qgemm_tensor`: PyTorch's `float8_e4m3fn`.
pub const QGEMM_TYPE_F8_E4M3: u32 = 6;
/// Only in a `qgemm_tensor`: a power of two, as its exponent plus 127.
pub const QGEMM_TYPE_F8_E8M0: u32 = 7;

/// A row-major matrix to read. During the call nothing may write to it, even between its rows.
#[repr(C)]
pub struct qgemm_input {
    /// Its first element.
    pub data: *const c_void,
    /// How many rows it has.
    pub rows: usize,
    /// The elements in each.
    pub cols: usize,
    /// The elements from the start of one row to that of the next. Zero means `cols`.
    pub stride: usize,
    /// A `QGEMM_TYPE_` constant for floats.
    pub dtype: u32,
}

/// A row-major matrix to write. Elements between its rows are not touched, but no other argument of
/// the call may lie there, and no other thread may use them meanwhile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct qgemm_output {
    /// Its first element.
    pub data: *mut c_void,
    /// How many rows it has.
    pub rows: usize,
    /// The elements in each.
    pub cols: usize,
    /// The elements from the start of one row to that of the next. Zero means `cols`.
    pub stride: usize,
    /// A `QGEMM_TYPE_` constant for floats.
    pub dtype: u32,
}

/// Evaluates `$body` with `$T` as the element type of `$matrix`.
macro_rules! with_type {
    ($name:expr, $matrix:expr, $T:ident => $body:expr) => {
        match $matrix.dtype {
            $crate::matrix::QGEMM_TYPE_F32 => {
                type $T = f32;
                $body
            }
            $crate::matrix::QGEMM_TYPE_F16 => {
                type $T = qgemm::f16;
                $body
            }
            $crate::matrix::QGEMM_TYPE_BF16 => {
                type $T = qgemm::bf16;
                $body
            }
            other => {
                let reason = format_args!("has the dtype {other}, which is not one of floats");
                return Err($crate::status::invalid($name, reason));
            }
        }
    };
}

pub(crate) use with_type;

/// The stride, and the elements from the first to the last.
fn span(name: &str, rows: usize, cols: usize, stride: usize) -> Result<(usize, usize)> {
    let stride = if stride == 0 { cols } else { stride };
    if rows == 0 || cols == 0 {
        return Ok((stride, 0));
    }
    let len = (rows - 1).checked_mul(stride).and_then(|last_row| last_row.checked_add(cols));
    len.map(|len| (stride, len))
        .ok_or_else(|| invalid(name, format_args!("cannot have {rows} rows of {stride}")))
}

/// # Safety
///
/// As for [`slice()`].
pub(crate) unsafe fn view<'a, T>(
    name: &str,
    data: *const T,
    [rows, cols, stride]: [usize; 3],
) -> Result<(MatRef<'a, T>, Range<usize>)> {
    let (stride, len) = span(name, rows, cols, stride)?;
    // SAFETY: the caller's promise.
    let data = unsafe { slice(name, data, len)? };
    Ok((MatRef::with_stride(data, rows, cols, stride)?, addresses(data)))
}

pub(crate) fn addresses<T>(values: &[T]) -> Range<usize> {
    values.as_ptr().addr()..values.as_ptr().addr() + size_of_val(values)
}

impl qgemm_input {
    /// # Safety
    ///
    /// As for [`slice()`].
    pub(crate) unsafe fn view<T>(&self, name: &str) -> Result<(MatRef<'_, T>, Range<usize>)> {
        // SAFETY: the caller's promise.
        unsafe { view(name, self.data.cast(), [self.rows, self.cols, self.stride]) }
    }
}

impl qgemm_output {
    pub(crate) fn addresses(&self, name: &str) -> Result<Range<usize>> {
        let (_, len) = span(name, self.rows, self.cols, self.stride)?;
        let bytes = with_type!(name, self, T => checked::<T>(name, self.data.cast(), len)?.len() * size_of::<T>());
        Ok(self.data.addr()..self.data.addr() + bytes)
    }

    /// # Safety
    ///
    /// If it passes [`checked`], it must be valid, and used by nothing else while it is borrowed.
    pub(crate) unsafe fn view<T: Element>(&self, name: &str) -> Result<MatMut<'_, T>> {
        let (stride, len) = span(name, self.rows, self.cols, self.stride)?;
        // SAFETY: the caller's promise.
        let data = unsafe { checked(name, self.data.cast(), len)?.as_mut() };
        Ok(MatMut::with_stride(data, self.rows, self.cols, stride)?)
    }
}

/// Refuses an output that shares memory with one of the `others`.
pub(crate) fn check_apart(
    name: &str,
    output: &Range<usize>,
    others: &[(&str, Range<usize>)],
) -> Result {
    let overlaps = |other: &Range<usize>| output.start.max(other.start) < output.end.min(other.end);
    match others.iter().find(|(_, other)| overlaps(other)) {
        Some((other, _)) => Err(invalid(name, format_args!("overlaps `{other}`"))),
        None => Ok(()),
    }
}
