//! What a program has offered since its last model was loaded, and what became of it.

use std::collections::BTreeSet;
use std::fmt::Write;

use qgemm::Backend;

use crate::ggml::Tensor;
use crate::messages::say;
use crate::system;

/// How a report starts if no weights are packed.
pub const ONLY_PROMPTS: &str = "runs only prompts and attention, and packs no weights";

/// Only matrices that are offered for products count.
#[derive(Default)]
pub struct Offers {
    /// In bytes.
    pub taken: usize,
    pub left: usize,
    /// The names of types.
    left_to_ggml: BTreeSet<String>,
    left_to_gpu: BTreeSet<String>,
    /// The sizes of the tensors that are offered for anything else. An embedding is one.
    pub other_sizes: BTreeSet<usize>,
    /// What the process had locked before this model.
    pub locked_before: usize,
    lacks_addresses: bool,
}

impl Offers {
    pub fn start() -> Self {
        let lacks_addresses = !system::has_addresses_to_spare();
        Self { locked_before: system::locked_memory(), lacks_addresses, ..Self::default() }
    }

    /// Whether to take the weights of a product.
    pub fn consider(&mut self, weights: Tensor<'_>, can_run: bool, is_for_gpu: bool) -> bool {
        if can_run && !is_for_gpu && !self.lacks_addresses {
            self.taken += weights.bytes();
            return true;
        }
        self.left += weights.bytes();
        let types = if is_for_gpu { &mut self.left_to_gpu } else { &mut self.left_to_ggml };
        types.insert(weights.type_name().into());
        false
    }

    /// The memory that must be free for so many bytes to be packed.
    ///
    /// Packed weights are a little larger, and a context needs room too. Weights that stay mapped
    /// must not be squeezed out of the cache: either they fit as well, or they keep half of it.
    pub fn memory_needed(&self, bytes: usize) -> usize {
        bytes.saturating_add(bytes / 8).saturating_add(self.left.min(bytes))
    }

    pub fn report(&self) {
        if self.lacks_addresses {
            return say(format_args!(
                "{ONLY_PROMPTS}: `ulimit -v` or the like leaves too little room"
            ));
        }
        let Some(share) = (100 * self.taken).checked_div(self.taken + self.left) else {
            return say(format_args!(
                "{ONLY_PROMPTS}: the program offered none, as with --no-repack or beside a GPU"
            ));
        };
        let backend = Backend::ALL.iter().rfind(|backend| backend.check().is_ok());
        let (backend, megabytes) =
            (backend.unwrap_or(&Backend::Scalar), self.taken.div_ceil(1 << 20));
        let mut line = format!("{backend} kernels run {share}% of the weights ({megabytes} MiB)");
        for (whom, types) in [("ggml", &self.left_to_ggml), ("the GPU", &self.left_to_gpu)] {
            if !types.is_empty() {
                let _ =
                    write!(line, "; left to {whom}: {}", Vec::from_iter(types.clone()).join(", "));
            }
        }
        say(format_args!("{line}"));
    }
}
