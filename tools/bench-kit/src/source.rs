//! A matrix of weights before it is packed.

use anyhow::Result;
use qgemm::unstable::Unpacked;
use qgemm::woq::Layer;
use qgemm::{Format, Gemm, MatMut, PackedWeights};

use crate::data;
use crate::kind::{Extras, Kind};

/// Weights as a file stores them.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// What they are.
    pub kind: Kind,
    /// Rows.
    pub n: usize,
    /// Columns.
    pub k: usize,
    /// The size of all their tensors.
    pub bytes: usize,
    stored: Stored<'a>,
}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "there are few, and they are copied")]
enum Stored<'a> {
    Blocks(Format, &'a [u8]),
    Layer(Layer<'a>),
}

impl<'a> Source<'a> {
    /// A tensor of a ggml type.
    pub fn from_blocks(format: Format, blocks: &'a [u8], n: usize, k: usize) -> Self {
        Self {
            kind: Kind::Blocks(format),
            n,
            k,
            bytes: blocks.len(),
            stored: Stored::Blocks(format, blocks),
        }
    }

    /// A group-wise layer whose tensors take so many `bytes`.
    pub fn from_layer(layer: Layer<'a>, extras: Extras, bytes: usize) -> Self {
        let kind = Kind::Groups(layer.scheme(), extras);
        Self { kind, n: layer.n(), k: layer.k(), bytes, stored: Stored::Layer(layer) }
    }

    /// The format and the bytes, unless the weights are group-wise.
    pub fn blocks(&self) -> Option<(Format, &'a [u8])> {
        if let Stored::Blocks(format, blocks) = self.stored { Some((format, blocks)) } else { None }
    }

    /// Packs one copy.
    pub fn pack(&self) -> qgemm::Result<PackedWeights> {
        match &self.stored {
            Stored::Blocks(format, blocks) => {
                PackedWeights::from_blocks(*format, blocks, self.n, self.k)
            }
            Stored::Layer(layer) => PackedWeights::from_woq(layer),
        }
    }

    /// The same on the threads of `gemm`.
    pub fn pack_on(&self, gemm: &Gemm) -> qgemm::Result<PackedWeights> {
        match self.unpacked() {
            Unpacked::Blocks(format, blocks) => {
                gemm.pack_blocks(format, blocks, self.n, self.k, None)
            }
            Unpacked::Groups(layer) => gemm.pack_woq(layer, None),
        }
    }

    /// What is packed.
    pub fn unpacked(&self) -> Unpacked<'_> {
        match &self.stored {
            Stored::Blocks(format, blocks) => Unpacked::Blocks(*format, blocks),
            Stored::Layer(layer) => Unpacked::Groups(layer),
        }
    }

    /// Gives `visit` each dequantized row and its index. The matrix must not be empty.
    pub fn for_each_row(&self, mut visit: impl FnMut(usize, &[f32]) -> Result<()>) -> Result<()> {
        let Self { n, k, .. } = *self;
        match self.stored {
            Stored::Blocks(format, blocks) => {
                let mut values = data::zeros(1, k)?;
                blocks.chunks(blocks.len() / n).enumerate().try_for_each(|(index, stored)| {
                    format.dequantize(stored, MatMut::new(&mut values, 1, k)?)?;
                    visit(index, &values)
                })
            }
            Stored::Layer(layer) => {
                let mut values = data::zeros(n, k)?;
                layer.dequantize(MatMut::new(&mut values, n, k)?)?;
                values.chunks(k).enumerate().try_for_each(|(index, row)| visit(index, row))
            }
        }
    }
}
