//! Borrowed row-major matrices whose shape has been checked against their slice.

use std::fmt;

use super::element::{Floats, FloatsMut};
use super::error::check_length;
use super::{Element, Error, Result};

/// The extent of a matrix, in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
}

impl Shape {
    fn dense(len: usize, rows: usize, cols: usize) -> Result<Self> {
        check_length("data", rows.checked_mul(cols).ok_or(Error::TooLarge { rows, cols })?, len)?;
        Ok(Self { rows, cols, stride: cols })
    }

    fn strided(len: usize, rows: usize, cols: usize, stride: usize) -> Result<Self> {
        if stride < cols {
            return Err(Error::Stride { stride, cols });
        }
        if rows == 0 || cols == 0 {
            // Every row of an empty matrix starts at zero, so that any slice can hold it.
            return Ok(Self { rows, cols, stride: 0 });
        }
        let expected = (rows - 1)
            .checked_mul(stride)
            .and_then(|last_row| last_row.checked_add(cols))
            .ok_or(Error::TooLarge { rows, cols: stride })?;
        if len < expected {
            return Err(Error::Length { argument: "data", expected, actual: len });
        }
        Ok(Self { rows, cols, stride })
    }
}

/// A row-major matrix to read: the activations X, or floats to quantize.
#[derive(Clone, Copy)]
pub struct MatRef<'a, T = f32> {
    data: &'a [T],
    shape: Shape,
}

impl<'a, T> MatRef<'a, T> {
    /// Views `data` as `rows` rows of `cols` elements each.
    ///
    /// # Errors
    ///
    /// If `data` does not hold exactly `rows · cols` elements.
    pub fn new(data: &'a [T], rows: usize, cols: usize) -> Result<Self> {
        Ok(Self { shape: Shape::dense(data.len(), rows, cols)?, data })
    }

    /// Like [`new`](Self::new), with rows that start `stride` elements apart.
    ///
    /// # Errors
    ///
    /// If `stride` is less than `cols`, or `data` ends before the last row does.
    pub fn with_stride(data: &'a [T], rows: usize, cols: usize, stride: usize) -> Result<Self> {
        Ok(Self { shape: Shape::strided(data.len(), rows, cols, stride)?, data })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.shape.cols
    }

    pub(crate) fn row(&self, row: usize) -> &'a [T] {
        &self.data[row * self.shape.stride..][..self.shape.cols]
    }

    pub(crate) fn into_parts(self) -> (&'a [T], Shape) {
        (self.data, self.shape)
    }
}

impl<'a, T: Element> MatRef<'a, T> {
    pub(crate) fn erase(self) -> Input<'a> {
        Input { data: T::erase(self.data), shape: self.shape }
    }
}

/// A row-major matrix to write: the output Y. Elements between its rows are never touched.
pub struct MatMut<'a, T = f32> {
    data: &'a mut [T],
    shape: Shape,
}

impl<'a, T: Element> MatMut<'a, T> {
    /// Views `data` as `rows` rows of `cols` elements each.
    ///
    /// # Errors
    ///
    /// If `data` does not hold exactly `rows · cols` elements.
    pub fn new(data: &'a mut [T], rows: usize, cols: usize) -> Result<Self> {
        Ok(Self { shape: Shape::dense(data.len(), rows, cols)?, data })
    }

    /// Like [`new`](Self::new), with rows that start `stride` elements apart.
    ///
    /// # Errors
    ///
    /// If `stride` is less than `cols`, or `data` ends before the last row does.
    pub fn with_stride(data: &'a mut [T], rows: usize, cols: usize, stride: usize) -> Result<Self> {
        Ok(Self { shape: Shape::strided(data.len(), rows, cols, stride)?, data })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.shape.cols
    }

    pub(crate) fn erase(self) -> Output<'a> {
        Output { data: T::erase_mut(self.data), shape: self.shape }
    }
}

impl<T> fmt::Debug for MatRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MatRef").field(&self.shape).finish()
    }
}

impl<T> fmt::Debug for MatMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MatMut").field(&self.shape).finish()
    }
}

/// A [`MatRef`] of any element type.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    data: Floats<'a>,
    pub shape: Shape,
}

impl<'a> Input<'a> {
    pub fn row(&self, row: usize) -> Floats<'a> {
        self.data.slice(row * self.shape.stride, self.shape.cols)
    }
}

/// A [`MatMut`] of any element type.
pub(crate) struct Output<'a> {
    pub data: FloatsMut<'a>,
    pub shape: Shape,
}
