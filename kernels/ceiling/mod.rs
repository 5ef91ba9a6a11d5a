//! Loops that show the most that a core can do: multiply-adds in registers, and reading memory.

#[cfg(target_arch = "x86_64")]
mod arithmetic;
mod reading;

pub(crate) use reading::{WALKS, Walk};

/// Multiply-adds with no loads and no dependencies.
#[derive(Clone, Copy)]
pub struct Peak {
    /// It takes at least one iteration.
    spin: fn(usize),
    /// Two for each multiply-add.
    pub operations_per_iteration: usize,
}

impl Peak {
    /// Runs the loop.
    pub fn spin(self, iterations: usize) {
        if iterations > 0 {
            (self.spin)(iterations);
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub(crate) fn of(_: super::Cpu, _: &crate::types::KernelInfo) -> Option<Self> {
        None
    }
}
