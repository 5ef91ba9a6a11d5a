//! Arrays from Python, through the buffer protocol or DLPack.
//!
//! As with NumPy's own functions, no other thread may write an array during a call that has it.

use std::borrow::Cow;
use std::ops::Range;
use std::{fmt, slice};

use bytemuck::Pod;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use qgemm::{Element, MatMut, MatRef};
use smallvec::SmallVec;

use crate::dlpack;
use crate::dtype::{Dtype, with_float};
use crate::error::{Result, type_error, value_error, with_capacity};

pub type Shape = SmallVec<[usize; 4]>;

/// Where an array's elements are.
pub struct Layout {
    data: *mut u8,
    dtype: Dtype,
    shape: Shape,
    /// In bytes.
    pub strides: SmallVec<[isize; 4]>,
    is_writable: bool,
}

impl Layout {
    /// In C's order.
    pub fn in_order(data: *mut u8, dtype: Dtype, shape: Shape, is_writable: bool) -> Self {
        let stride = |axis| shape[axis + 1..].iter().fold(dtype.bytes(), |a, &b| a.wrapping_mul(b));
        let strides = (0..shape.len()).map(|axis| stride(axis) as isize).collect();
        Self { data, dtype, shape, strides, is_writable }
    }
}

/// An argument, which is kept alive and in place while this lives.
pub struct Array {
    pub name: &'static str,
    layout: Layout,
    _owner: std::result::Result<PyUntypedBuffer, Py<PyAny>>,
}

// SAFETY: the pointer is into memory that the owner holds, and that any thread may use.
unsafe impl Send for Array {}
// SAFETY: as above. Writing takes a mutable borrow.
unsafe impl Sync for Array {}

/// Elements with a stride for each axis but the last, along which they follow each other.
pub struct View<'a, T: Clone> {
    pub values: Cow<'a, [T]>,
    pub strides: Shape,
}

impl Array {
    pub fn new(name: &'static str, object: &Bound<'_, PyAny>) -> Result<Self> {
        // SAFETY: it takes any object.
        let has_buffer = unsafe { pyo3::ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0;
        let buffer = has_buffer.then(|| PyUntypedBuffer::get(object).ok()).flatten();
        if let Some(buffer) = buffer.filter(|buffer| buffer.suboffsets().is_none()) {
            let layout = Layout {
                data: buffer.buf_ptr().cast(),
                dtype: Dtype::of_buffer(&buffer),
                shape: buffer.shape().into(),
                strides: buffer.strides().into(),
                is_writable: !buffer.readonly(),
            };
            return Ok(Self { name, layout, _owner: Ok(buffer) });
        }
        match dlpack::capsule_of(object) {
            Ok(Some(capsule)) => Ok(Self {
                name,
                layout: dlpack::layout_of(name, &capsule)?,
                _owner: Err(capsule.unbind()),
            }),
            Ok(None) => Err(type_error(format!(
                "`{name}` is a {}, but must be an array",
                object.get_type().name()?
            ))),
            Err(error) => {
                Err(type_error(format!("`{name}` is not a plain array on the cpu: {error}")))
            }
        }
    }

    pub fn optional(name: &'static str, object: Option<&Bound<'_, PyAny>>) -> Result<Option<Self>> {
        object.map(|object| Self::new(name, object)).transpose()
    }

    /// A new array of NumPy's, which has no bfloat16 and takes float32 for it.
    pub fn empty<'py>(
        py: Python<'py>,
        shape: &[usize],
        dtype: Dtype,
    ) -> Result<(Bound<'py, PyAny>, Self)> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let code = match dtype {
            Dtype::F16 => pyo3::intern!(py, "e"),
            Dtype::U8 => pyo3::intern!(py, "B"),
            Dtype::I32 => pyo3::intern!(py, "i"),
            _ => pyo3::intern!(py, "f"),
        };
        let object = EMPTY.import(py, "numpy", "empty")?.call1((PyTuple::new(py, shape)?, code))?;
        Self::new("out", &object).map(|array| (object, array))
    }

    /// `out` if it is given, which must have this `shape` and lie apart from the `inputs`, or a new array.
    pub fn output<'py>(
        py: Python<'py>,
        out: Option<&Bound<'py, PyAny>>,
        (shape, dtype): (&[usize], Dtype),
        inputs: &[Option<&Self>],
    ) -> Result<(Bound<'py, PyAny>, Self)> {
        let Some(object) = out else { return Self::empty(py, shape, dtype) };
        let array = Self::new("out", object)?;
        array.check_shape(shape)?;
        let Range { start, end } = array.addresses();
        let overlaps =
            |input: &&&Self| input.addresses().start.max(start) < input.addresses().end.min(end);
        match inputs.iter().flatten().find(overlaps) {
            Some(input) => Err(value_error(format!("`out` overlaps `{}`", input.name))),
            None => Ok((object.clone(), array)),
        }
    }

    pub fn dtype(&self) -> Dtype {
        self.layout.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The product of all sizes but the last, and the last.
    pub fn rows_and_columns(&self) -> [usize; 2] {
        let (&columns, leading) = self.shape().split_last().unwrap_or((&1, &[]));
        [leading.iter().fold(1, |rows, &size| size.saturating_mul(rows)), columns]
    }

    fn len(&self) -> usize {
        let [rows, columns] = self.rows_and_columns();
        rows.saturating_mul(columns)
    }

    pub fn wrong_type(&self, expected: &str) -> crate::error::Error {
        type_error(format!("`{}` is {}, but must be {expected}", self.name, self.dtype()))
    }

    pub fn wrong_shape(&self, expected: impl fmt::Display) -> crate::error::Error {
        value_error(format!("`{}` has shape {:?}, but needs {expected}", self.name, self.shape()))
    }

    pub fn check_shape(&self, shape: &[usize]) -> Result<()> {
        if self.shape() == shape {
            Ok(())
        } else {
            Err(self.wrong_shape(format_args!("{shape:?}")))
        }
    }

    /// From its lowest byte to its highest.
    fn addresses(&self) -> Range<usize> {
        let (Layout { data, shape, strides, .. }, bytes) = (&self.layout, self.dtype().bytes());
        if self.len() == 0 {
            return 0..0;
        }
        let reaches =
            shape.iter().zip(strides).map(|(&size, &stride)| (size as isize - 1) * stride);
        let (low, high) =
            reaches.fold((0, 0), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
        data.addr().wrapping_add_signed(low)..data.addr() + high as usize + bytes
    }

    /// In place, if its elements allow that and `accept` takes its strides. Otherwise a copy in C's order.
    fn view_if<T: Pod>(&self, accept: impl Fn(&[usize]) -> bool) -> Result<View<'_, T>> {
        let (Layout { data, shape, strides, .. }, size) = (&self.layout, size_of::<T>() as isize);
        assert_eq!(self.dtype().bytes(), size_of::<T>());
        let axes = || shape.iter().zip(strides);
        let is_regular = axes()
            .all(|(&count, &stride)| count <= 1 || stride >= 0 && stride % size == 0)
            && axes().next_back().is_none_or(|(&count, &stride)| count <= 1 || stride == size);
        let own: Shape = axes()
            .map(|(&count, stride)| if count > 1 { (stride / size) as usize } else { 0 })
            .collect();
        if self.len() > 0 && is_regular && data.cast::<T>().is_aligned() && accept(&own) {
            // SAFETY: these are the array's elements and what lies between them, in one allocation.
            let values = unsafe {
                slice::from_raw_parts(data.cast(), self.addresses().len() / size_of::<T>())
            };
            return Ok(View { values: values.into(), strides: own });
        }
        let mut values = with_capacity(self.len())?;
        if self.len() > 0 {
            // SAFETY: the array has elements of this size at these places.
            unsafe { gather(*data, shape, strides, &mut values) };
        }
        let in_order = Layout::in_order(*data, Dtype::U8, shape.clone(), false).strides;
        Ok(View {
            values: values.into(),
            strides: in_order.iter().map(|&stride| stride as usize).collect(),
        })
    }

    pub fn view<T: Pod>(&self) -> Result<View<'_, T>> {
        self.view_if(|_| true)
    }

    /// The stride of its rows, if they are evenly spaced and do not overlap.
    fn row_stride(&self, strides: &[usize]) -> Option<usize> {
        let ([_, columns], leading) =
            (self.rows_and_columns(), self.shape().len().saturating_sub(1));
        let mut axes =
            self.shape().iter().zip(strides).take(leading).rev().filter(|&(&size, _)| size > 1);
        let first = axes.clone().next().map_or(columns, |(_, &stride)| stride);
        let next = |expected, (size, &stride): (&usize, _)| {
            (stride == expected).then(|| size.wrapping_mul(expected))
        };
        axes.try_fold(first, next).filter(|_| first >= columns).map(|_| first)
    }

    /// Calls `work` with it as a matrix, whose rows are along its last axis.
    pub fn with_rows<T: Pod, R>(&self, work: impl FnOnce(MatRef<'_, T>) -> Result<R>) -> Result<R> {
        let (view, [rows, columns]) =
            (self.view_if(|strides| self.row_stride(strides).is_some())?, self.rows_and_columns());
        let stride = self.row_stride(&view.strides).unwrap_or(columns);
        work(MatRef::with_stride(&view.values, rows, columns, stride)?)
    }

    fn is_in_order(&self, strides: &[usize]) -> bool {
        self.row_stride(strides) == Some(self.rows_and_columns()[1])
    }

    /// Its elements in C's order.
    pub fn flat<T: Pod>(&self) -> Result<Cow<'_, [T]>> {
        Ok(self.view_if(|strides| self.is_in_order(strides))?.values)
    }

    pub fn floats(&self) -> Result<Cow<'_, [f32]>> {
        if self.dtype() == Dtype::F32 {
            return self.flat();
        }
        let mut floats = with_capacity(self.len())?;
        with_float!(self, T => floats.extend(self.flat::<T>()?.iter().map(|&value| Into::<f32>::into(value))));
        Ok(floats.into())
    }

    /// Integers that must be below `count`.
    pub fn indices(&self, count: usize) -> Result<Vec<u32>> {
        let mut indices = with_capacity(self.len())?;
        let mut add = |index: i64| {
            let known = u32::try_from(index).ok().filter(|&index| (index as usize) < count);
            let refusal =
                || format!("`{}` has {index}, but must be from 0 to below {count}", self.name);
            known.map(|index| indices.push(index)).ok_or_else(|| value_error(refusal()))
        };
        match self.dtype() {
            Dtype::I64 => self.flat::<i64>()?.iter().try_for_each(|&index| add(index)),
            Dtype::I32 => self.flat::<i32>()?.iter().try_for_each(|&index| add(index.into())),
            Dtype::U32 => self.flat::<u32>()?.iter().try_for_each(|&index| add(index.into())),
            _ => Err(self.wrong_type("int64, int32 or uint32")),
        }?;
        Ok(indices)
    }

    /// Its bytes in C's order.
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        fn cast<T: Pod>(values: Cow<'_, [T]>) -> Cow<'_, [u8]> {
            match values {
                Cow::Borrowed(values) => bytemuck::cast_slice(values).into(),
                Cow::Owned(values) => bytemuck::cast_slice(&values).to_vec().into(),
            }
        }
        match self.dtype().bytes() {
            1 => self.flat(),
            2 => self.flat::<u16>().map(cast),
            4 => self.flat::<u32>().map(cast),
            _ => Err(self.wrong_type("of 8, 16 or 32 bits")),
        }
    }

    /// The elements of an array from [`output`](Self::output) or [`empty`](Self::empty), as `T`s or bytes.
    pub fn flat_mut<T: Pod>(&mut self) -> Result<&mut [T]> {
        let Layout { data, dtype, ref shape, ref strides, is_writable } = self.layout;
        if self.len() == 0 {
            return Ok(&mut []);
        }
        let wanted = Layout::in_order(data, dtype, shape.clone(), true).strides;
        let is_in_order =
            (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == wanted[axis]);
        if !(is_writable && is_in_order && data.cast::<T>().is_aligned()) {
            return Err(value_error("`out` must be writable, aligned and contiguous"));
        }
        // SAFETY: these are the array's own bytes, and no other argument overlaps them.
        Ok(unsafe {
            slice::from_raw_parts_mut(data.cast(), self.len() * dtype.bytes() / size_of::<T>())
        })
    }

    pub fn matrix_mut<T: Pod + Element>(
        &mut self,
        rows: usize,
        columns: usize,
    ) -> Result<MatMut<'_, T>> {
        Ok(MatMut::new(self.flat_mut()?, rows, columns)?)
    }
}

/// # Safety
///
/// There must be a `T`, at any alignment, at each place that the `shape` and the `strides` give.
unsafe fn gather<T: Pod>(first: *const u8, shape: &[usize], strides: &[isize], out: &mut Vec<T>) {
    let place = |index: usize| first.wrapping_offset(index as isize * strides[0]);
    // SAFETY: the caller's promise.
    unsafe {
        match *shape {
            [] => out.push(first.cast::<T>().read_unaligned()),
            [count] => {
                out.extend((0..count).map(|index| place(index).cast::<T>().read_unaligned()))
            }
            [count, ..] => {
                (0..count).for_each(|index| gather(place(index), &shape[1..], &strides[1..], out))
            }
        }
    }
}
