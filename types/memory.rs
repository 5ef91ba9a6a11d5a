//! Allocations that fail with an error.

use bytemuck::Pod;

use super::{Error, Result};
use crate::host;

/// Checks that the allocator has so many bytes to give, ahead of code that cannot fail.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    if host::has_room(bytes) { Ok(()) } else { Err(Error::OutOfMemory { bytes }) }
}

/// `vec![value; len]`, with an error if memory runs out.
pub(crate) fn try_filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = Vec::new();
    clear_for(&mut values, len)?;
    values.resize(len, value);
    Ok(values)
}

/// Empties `values`, and makes room for `len` of them.
pub(crate) fn clear_for<T>(values: &mut Vec<T>, len: usize) -> Result<()> {
    values.clear();
    let bytes = len.saturating_mul(size_of::<T>());
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes })
}

/// An array that is on huge pages if it is large enough.
pub(crate) struct Buffer<T>(Memory<T>);

enum Memory<T> {
    Heap(Vec<T>),
    /// With the bytes that are in use.
    #[cfg(target_os = "linux")]
    Huge(host::Pages, usize),
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self(Memory::Heap(Vec::new()))
    }
}

impl<T: Pod> Buffer<T> {
    /// A large one is not touched, so its pages are cleared by whoever first writes them.
    pub fn zeroed(len: usize) -> Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(pages) = host::Pages::huge(len.saturating_mul(size_of::<T>())) {
            return Ok(Self(Memory::Huge(pages, len * size_of::<T>())));
        }
        Ok(Self(Memory::Heap(try_filled(len, T::zeroed())?)))
    }

    /// Gives each memory node an equal part of a large buffer that is still untouched. Returns how
    /// many parts there are.
    pub fn spread(&mut self) -> usize {
        match &mut self.0 {
            Memory::Heap(_) => 1,
            #[cfg(target_os = "linux")]
            Memory::Huge(pages, _) => pages.spread(),
        }
    }

    /// Makes the buffer at least `len` long. Its content is then unspecified.
    pub fn grow_to(&mut self, len: usize) -> Result<()> {
        if self.as_slice().len() < len {
            // Free the old memory first, so that the two are never held together.
            *self = Self::default();
            *self = Self::zeroed(len)?;
        }
        Ok(())
    }

    #[inline]
    pub fn as_slice(&self) -> &[T] {
        match &self.0 {
            Memory::Heap(heap) => heap,
            #[cfg(target_os = "linux")]
            Memory::Huge(pages, used) => bytemuck::cast_slice(&pages.bytes()[..*used]),
        }
    }

    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        match &mut self.0 {
            Memory::Heap(heap) => heap,
            #[cfg(target_os = "linux")]
            Memory::Huge(pages, used) => bytemuck::cast_slice_mut(&mut pages.bytes_mut()[..*used]),
        }
    }
}
