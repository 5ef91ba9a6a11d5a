//! Keeps a GPU's work on the GPU.
//!
//! ggml sends large products to a GPU even if their weights are in the CPU's memory, but not if they
//! are in an extra buffer. Most GPUs have a buffer type for this that llama.cpp ranks above ours. For
//! the others, and for `--no-host`, we take only what one of ggml's own extra types would have.

use std::sync::OnceLock;

use anyhow::Result;

use super::abi::TENSOR;
use super::libraries::{self, Library};
use crate::ggml::Opaque;

pub struct Calls {
    would_offload: unsafe extern "C" fn(device: Opaque, op: Opaque) -> bool,
    supports: unsafe extern "C" fn(device: Opaque, op: Opaque) -> bool,
    device_of: unsafe extern "C" fn(buffer_type: Opaque) -> Opaque,
    allocate: unsafe extern "C" fn(buffer_type: Opaque, bytes: usize) -> Opaque,
    free: unsafe extern "C" fn(buffer: Opaque),
    /// It is in a library of its own, which may be loaded after the CPU back end, or never.
    registry: OnceLock<Option<Registry>>,
}

struct Registry {
    count: unsafe extern "C" fn() -> usize,
    device: unsafe extern "C" fn(usize) -> Opaque,
}

impl Calls {
    pub fn find(library: &Library) -> Result<Self> {
        // SAFETY: each has the type that ggml's headers give it, and ggml stays loaded.
        unsafe {
            Ok(Self {
                would_offload: library.function("ggml_backend_dev_offload_op")?,
                supports: library.function("ggml_backend_dev_supports_op")?,
                device_of: library.function("ggml_backend_buft_get_device")?,
                allocate: library.function("ggml_backend_buft_alloc_buffer")?,
                free: library.function("ggml_backend_buffer_free")?,
                registry: OnceLock::new(),
            })
        }
    }

    /// That of this ggml, among all that the process has.
    fn find_registry(&self) -> Option<Registry> {
        let is_ours = |library: &Library| {
            library.address("ggml_backend_buffer_free") == Some(self.free as usize)
        };
        Library::all().filter(is_ours).find_map(|library| {
            let [count, device] = ["ggml_backend_dev_count", "ggml_backend_dev_get"]
                .map(|name| library.address(name));
            libraries::keep_loaded(count?);
            // SAFETY: as in `find`.
            unsafe {
                Some(Registry {
                    count: libraries::function(count?),
                    device: libraries::function(device?),
                })
            }
        })
    }

    /// Whether a GPU would run a product, if only the `other` extra types could take its weights.
    ///
    /// # Safety
    ///
    /// `op` must be a product that a program has made to offer its weights.
    pub unsafe fn would_run_on_gpu(
        &self,
        op: Opaque,
        mut others: impl Iterator<Item = Opaque>,
    ) -> bool {
        let Some(registry) = self.registry.get_or_init(|| self.find_registry()) else {
            return false;
        };
        // SAFETY: the devices are ggml's. The others are asked just as the program asks, by lending
        // the weights an empty buffer, and no other thread has these tensors.
        unsafe {
            let mut devices = (0..(registry.count)()).map(|index| (registry.device)(index));
            let weights = op.byte_add(TENSOR.sources).cast::<Opaque>().read();
            let buffer = weights.byte_add(TENSOR.buffer).cast::<Opaque>();
            let takes_them = |buffer_type| {
                let ours = buffer.replace((self.allocate)(buffer_type, 0));
                let does = (self.supports)((self.device_of)(buffer_type), op);
                (self.free)(buffer.replace(ours));
                does
            };
            devices.any(|device| (self.would_offload)(device, op) && (self.supports)(device, op))
                && !others.any(takes_them)
        }
    }
}
