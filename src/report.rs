//! Which kernel a product runs on, and why not another.

use std::fmt;

use crate::dispatch::Obstacle;
use crate::kernels::Kernel;
use crate::{Backend, Precision};

/// What a product ran on, or would run on.
#[derive(Clone, Copy)]
pub struct Report {
    pub(crate) kernel: &'static Kernel,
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

/// A faster back end that a product does not use. It prints as the reason.
#[derive(Clone, Copy, Debug)]
pub struct PassedOver {
    pub(crate) backend: Backend,
    pub(crate) obstacle: Obstacle,
}

impl PassedOver {
    /// The back end that is not used.
    pub fn backend(&self) -> Backend {
        self.backend
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.obstacle.fmt(f)
    }
}
