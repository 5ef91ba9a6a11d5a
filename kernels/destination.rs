//! A rectangle of Y. Rectangles interleave in memory, so they cannot be slices.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::quant::PANEL_COLUMNS;
use crate::types::element::FloatsMut;
use crate::types::{Output, Shape};

#[derive(Clone, Copy)]
enum ElementType {
    F32,
    F16,
    Bf16,
}

/// The sole right to write some rows and columns of Y.
pub(crate) struct Destination<'a> {
    element: ElementType,
    first: *mut u8,
    stride_bytes: usize,
    rows: usize,
    columns: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a shared reference writes nothing, except through `share`, whose caller answers for it.
unsafe impl Sync for Destination<'_> {}
// SAFETY: it stands for a mutable borrow of floats.
unsafe impl Send for Destination<'_> {}

impl<'a> Destination<'a> {
    /// All of `y`.
    pub fn new(y: Output<'a>) -> Self {
        let (element, first, len) = match y.data {
            FloatsMut::F32(data) => (ElementType::F32, data.as_mut_ptr().cast(), data.len()),
            FloatsMut::F16(data) => (ElementType::F16, data.as_mut_ptr().cast(), data.len()),
            FloatsMut::Bf16(data) => (ElementType::Bf16, data.as_mut_ptr().cast(), data.len()),
        };
        let (rows, columns) = (y.shape.rows, y.shape.cols);
        // A single row may have any stride, however large.
        let stride = if rows > 1 { y.shape.stride } else { columns };
        // `MatMut` has checked this. Checking again keeps the proof of safety in this file.
        assert!(columns <= stride);
        let end = match rows.checked_sub(1) {
            Some(last) => last.checked_mul(stride).and_then(|start| start.checked_add(columns)),
            None => Some(0),
        };
        assert!(end.is_some_and(|end| end <= len));
        // Only the stride of no rows can be too large.
        let stride_bytes = stride.saturating_mul(element.bytes());
        Self { element, first, stride_bytes, rows, columns, borrow: PhantomData }
    }

    /// So many rows at the start of `values`, with nothing between them.
    pub fn dense(values: &'a mut [f32], rows: usize, cols: usize) -> Self {
        Self::new(Output {
            data: FloatsMut::F32(values),
            shape: Shape { rows, cols, stride: cols },
        })
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn stride_bytes(&self) -> usize {
        self.stride_bytes
    }

    /// A rectangle inside this one.
    ///
    /// # Safety
    ///
    /// While the result lives, no other rectangle shared from `self` may overlap it.
    pub unsafe fn share(&self, rows: Range<usize>, columns: Range<usize>) -> Destination<'_> {
        assert!(!rows.is_empty() && rows.end <= self.rows);
        assert!(!columns.is_empty() && columns.end <= self.columns);
        let first = self.address(rows.start, columns.start);
        Destination { first, rows: rows.len(), columns: columns.len(), ..*self }
    }

    /// The values of some rows of one from [`dense`](Self::dense).
    ///
    /// # Safety
    ///
    /// While the result lives, no rectangle shared from `self` may overlap them.
    pub unsafe fn read(&self, rows: Range<usize>) -> &[f32] {
        assert!(matches!(self.element, ElementType::F32) && self.stride_bytes == 4 * self.columns);
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        // SAFETY: they lie inside the slice that `new` borrowed, and nothing writes them.
        unsafe { from_raw_parts(self.address(rows.start, 0).cast(), rows.len() * self.columns) }
    }

    /// Some of its columns. Neither they nor its rows may be none.
    pub fn columns_in(&mut self, columns: Range<usize>) -> Destination<'_> {
        // SAFETY: the result borrows `self` mutably, so nothing else is shared while it lives.
        unsafe { self.share(0..self.rows, columns) }
    }

    /// Where an element is, or would be. Outside this file it is only good for prefetching.
    #[inline(always)]
    pub fn address(&self, row: usize, column: usize) -> *mut u8 {
        self.first.wrapping_add(row * self.stride_bytes + column * self.element.bytes())
    }

    /// So many panels from `column` on in each of `rows`, if they are there and are f32.
    #[inline(always)]
    pub fn f32_panels<const COUNT: usize>(
        &mut self,
        rows: Range<usize>,
        column: usize,
    ) -> Option<impl Iterator<Item = &mut [[f32; PANEL_COLUMNS]; COUNT]>> {
        let is_inside =
            rows.end <= self.rows && self.columns.saturating_sub(column) >= COUNT * PANEL_COLUMNS;
        let (first, stride) = (self.address(0, column), self.stride_bytes);
        // SAFETY: as in `row`. Each row is given out once.
        let values = move |row: usize| unsafe { &mut *first.add(row * stride).cast() };
        (is_inside && matches!(self.element, ElementType::F32)).then(|| rows.map(values))
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> FloatsMut<'_> {
        assert!(row < self.rows);
        let (first, len) = (self.address(row, 0), self.columns);
        // SAFETY: the row lies inside the slice that `new` borrowed mutably, which has this element
        // type. No other rectangle overlaps this one, and the result borrows `self` mutably.
        unsafe {
            match self.element {
                ElementType::F32 => FloatsMut::F32(from_raw_parts_mut(first.cast(), len)),
                ElementType::F16 => FloatsMut::F16(from_raw_parts_mut(first.cast(), len)),
                ElementType::Bf16 => FloatsMut::Bf16(from_raw_parts_mut(first.cast(), len)),
            }
        }
    }
}

impl ElementType {
    #[inline(always)]
    fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}
