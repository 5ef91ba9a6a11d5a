//! The kernel table, for this repository's tests, benches and tools.
//!
//! **Nothing here is a promise.** It may change or vanish in any release.

use std::sync::Arc;

use crate::dispatch::{self, Selector, table};
pub use crate::kernels::{Features, Kernel};
use crate::quant::PANEL_COLUMNS;
use crate::{Backend, Executor, Gemm, PackedWeights, Precision};

/// What detection found on this machine.
pub fn features() -> Features {
    dispatch::cpu().features()
}

/// Every kernel of this build, the lane model's included, whether or not this CPU can run it.
pub fn kernels() -> impl Iterator<Item = &'static Kernel> {
    table::selectable().chain(table::modelled())
}

impl Kernel {
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The rows and columns of its tile.
    pub fn tile(&self) -> (usize, usize) {
        (self.tile.rows, self.tile.panels * PANEL_COLUMNS)
    }

    /// The largest M that selection gives it, if there is one.
    pub fn max_rows(&self) -> Option<usize> {
        (self.max_rows < usize::MAX).then_some(self.max_rows)
    }

    pub fn takes(&self, weights: &PackedWeights) -> bool {
        (self.takes)(weights.panels().layout)
    }

    /// Whether it runs on the lane model instead of its back end's instructions.
    pub fn is_modelled(&self) -> bool {
        table::modelled().any(|kernel| std::ptr::eq(kernel, self))
    }

    pub fn runs_here(&self) -> bool {
        features().contains(self.needs)
    }

    /// A [`Gemm`] that runs this kernel at every M, or `None` if this CPU cannot.
    pub fn force(&'static self, executor: impl Executor + 'static) -> Option<Gemm> {
        let selector = Selector::forcing(features(), self);
        self.runs_here().then(|| Gemm::from_parts(Ok(selector), Arc::new(executor)))
    }
}
