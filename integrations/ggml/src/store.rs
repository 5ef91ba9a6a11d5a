//! Memory that behaves as plain bytes, but holds weights only in their packed form.
//!
//! Every tensor has its addresses, as ggml expects. Pages that are never touched take no memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr, slice};

use memmap2::{MmapOptions, MmapRaw};
use qgemm::PackedWeights;

use crate::stack::Stack;
use crate::system;

pub type Matrices = Arc<Vec<PackedWeights>>;

pub struct Store {
    /// The buffer's own addresses, and then those of weights that stay in their file.
    regions: Vec<MmapRaw>,
    /// By address. No two overlap, and the bytes at their addresses are stale.
    packed: BTreeMap<usize, (Stack, Matrices)>,
}

impl Store {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let addresses = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
        Ok(Self { regions: vec![addresses.into()], packed: BTreeMap::new() })
    }

    pub fn base(&self) -> *mut u8 {
        self.regions[0].as_mut_ptr()
    }

    pub fn matrices(&self, stack: &Stack) -> Option<&Matrices> {
        let (found, matrices) = self.packed.get(&stack.address)?;
        (found == stack).then_some(matrices)
    }

    pub fn all_matrices(&self) -> impl Iterator<Item = &PackedWeights> {
        self.packed.values().flat_map(|(_, matrices)| matrices.iter())
    }

    /// Writes `data` from `address` on. If that is part of some `weights`, they are packed when their
    /// last byte arrives. If there is no memory for that, they stay as bytes.
    pub fn write(&mut self, address: usize, data: &[u8], weights: Option<Stack>) {
        let addresses = address..address + data.len();
        let finished = weights.filter(|stack| stack.addresses().end == addresses.end);
        let bytes = self.overwrite(addresses);
        let whole = finished.filter(|stack| stack.address == address);
        let packed = whole.and_then(|stack| stack.pack(data).ok());
        if packed.is_none() {
            bytes.copy_from_slice(data);
        }
        let Some(stack) = finished else { return };
        self.unpack(&stack.addresses());
        let bytes = self.bytes(stack.addresses());
        if let Some(matrices) = packed.or_else(|| stack.pack(bytes).ok()) {
            system::discard(bytes);
            self.packed.insert(stack.address, (stack, Arc::new(matrices)));
        }
    }

    /// Maps the file that `data` is mapped from, if there is one, and returns their new address.
    pub fn map_again(&mut self, data: &[u8]) -> Option<usize> {
        let mapping = system::map_again(data)?;
        let address = mapping.as_ptr().expose_provenance();
        self.regions.push(mapping.into());
        Some(address)
    }

    /// Weights stay packed if just they are read, as when a model is saved or copied.
    pub fn read(&mut self, address: usize, out: &mut [u8]) {
        let addresses = address..address + out.len();
        match self.packed.get(&address) {
            Some((stack, matrices)) if stack.addresses() == addresses => {
                stack.unpack(matrices, out)
            }
            _ => {
                self.unpack(&addresses);
                out.copy_from_slice(self.bytes(addresses));
            }
        }
    }

    /// Gives bytes of which every one is about to be written.
    pub fn overwrite(&mut self, addresses: Range<usize>) -> &mut [u8] {
        let is_covered =
            |_: &usize, (stack, _): &mut (Stack, _)| stack.addresses().end <= addresses.end;
        self.packed.extract_if(addresses.clone(), is_covered).for_each(drop);
        self.unpack(&addresses);
        self.bytes(addresses)
    }

    pub fn clear(&mut self, value: u8) {
        let all: Vec<_> = self.regions.iter().map(addresses_of).collect();
        all.into_iter().for_each(|addresses| self.overwrite(addresses).fill(value));
    }

    /// Turns the weights that overlap these addresses back into bytes.
    pub fn unpack(&mut self, addresses: &Range<usize>) {
        while let Some((_, &(stack, _))) = self.packed.range(..addresses.end).next_back()
            && stack.addresses().end > addresses.start
            && let Some((_, matrices)) = self.packed.remove(&stack.address)
        {
            stack.unpack(&matrices, self.bytes(stack.addresses()));
        }
    }

    fn bytes(&mut self, addresses: Range<usize>) -> &mut [u8] {
        let holds = |all: Range<usize>| all.start <= addresses.start && addresses.end <= all.end;
        assert!(self.regions.iter().map(addresses_of).any(holds));
        let start = ptr::with_exposed_provenance_mut(addresses.start);
        // SAFETY: the range is in one of the mappings. ggml's threads use only bytes that have been
        // unpacked, and no program reads or writes a tensor while a graph does.
        unsafe { slice::from_raw_parts_mut(start, addresses.len()) }
    }
}

fn addresses_of(region: &MmapRaw) -> Range<usize> {
    let start = region.as_mut_ptr().expose_provenance();
    start..start + region.len()
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use qgemm::Format;

    use super::*;

    fn stack(format: Format, [count, n, k]: [usize; 3], address: usize) -> Stack {
        Stack { format, n, k, count, matrix_bytes: format.byte_len(n, k).unwrap(), address }
    }

    #[test]
    fn any_mix_of_writes_and_reads_equals_plain_bytes() {
        for &format in Format::ALL {
            let mut rng = Rng::with_seed(format.ggml_type().into());
            let size = format.byte_len(3 * 20, 256).unwrap();
            let (mut store, mut model) = (Store::new(2 * size).unwrap(), vec![0; 2 * size]);
            for step in 0..200 {
                // The middle place overlaps both of the others.
                let base = size / 2 * rng.usize(..3);
                let weights = stack(format, [3, 20, 256], store.base().addr() + base);
                let start = [0, rng.usize(..size)][rng.usize(..2)];
                let end = [size, rng.usize(start + 1..=size)][rng.usize(..2)];
                let (part, address) =
                    (&mut model[base + start..base + end], weights.address + start);
                match rng.usize(..12) {
                    0..5 => {
                        rng.fill(part);
                        store.write(address, part, Some(weights));
                        assert_eq!(store.matrices(&weights).is_some(), end == size);
                    }
                    5 => {
                        part.fill(step);
                        store.overwrite(address..address + part.len()).fill(step);
                    }
                    6 => {
                        model.fill(step);
                        store.clear(step);
                    }
                    _ => {
                        let mut out = vec![0; part.len()];
                        store.read(address, &mut out);
                        assert!(out == part, "{format}, step {step}");
                    }
                }
            }
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn weights_are_held_once_however_they_arrive() {
        let size = Format::Q4_0.byte_len(256, 4096).unwrap();
        let (mut bytes, mut out) = (vec![0; size], vec![0; size]);
        Rng::with_seed(0).fill(&mut bytes);
        for piece in [size, 100_000] {
            let mut store = Store::new(size).unwrap();
            let weights = stack(Format::Q4_0, [1, 256, 4096], store.base().addr());
            for (address, piece) in weights.addresses().step_by(piece).zip(bytes.chunks(piece)) {
                store.write(address, piece, Some(weights));
            }
            store.read(weights.address, &mut out);
            assert!(out == bytes && store.matrices(&weights).is_some());
            assert_eq!(system::tests::resident_pages(weights.addresses()), 0);

            store.unpack(&(weights.address + 5..weights.address + 6));
            assert!(store.bytes(weights.addresses()) == bytes && store.all_matrices().count() == 0);
        }
    }
}
