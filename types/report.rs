//! Which kernel a product runs on.

use std::fmt;

use super::{Backend, Features, Precision};

/// What is told of a kernel outside the code that calls it.
pub(crate) struct KernelInfo {
    pub name: &'static str,
    pub backend: Backend,
    pub precision: Precision,
    pub needs: Features,
}

/// What a product ran on, or would run on.
#[derive(Clone, Copy)]
pub struct Report {
    pub(crate) kernel: &'static KernelInfo,
    pub(crate) threads: usize,
}

impl Report {
    /// The kernel's name, such as `avx2-q4-prefill`. It is for people, and may change.
    pub fn kernel(&self) -> &'static str {
        self.kernel.name
    }

    /// The kernel's back end.
    pub fn backend(&self) -> Backend {
        self.kernel.backend
    }

    /// The precision that ran, which may be more accurate than the one asked for.
    pub fn precision(&self) -> Precision {
        self.kernel.precision
    }

    /// How many workers the product is split for. A small one stays on the caller: 1.
    pub fn threads(&self) -> usize {
        self.threads
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("kernel", &self.kernel())
            .field("precision", &self.precision())
            .field("threads", &self.threads)
            .finish()
    }
}
