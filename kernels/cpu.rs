//! The token which proves that this machine has some features.

use crate::types::Features;

/// Proof that this machine can execute certain [`Features`]. Every kernel call takes one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu(Features);

impl Cpu {
    /// # Safety
    ///
    /// The CPU and the operating system must really have each of `features`.
    pub unsafe fn detected(features: Features) -> Self {
        Self(features)
    }

    pub fn features(self) -> Features {
        self.0
    }
}
