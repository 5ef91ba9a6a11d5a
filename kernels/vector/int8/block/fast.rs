//! [`Precision::Int8Fast`](crate::Precision::Int8Fast) on vectors: unpacking makes long blocks of bytes.

use std::marker::PhantomData;

use super::weights::unpacked_lines;
use super::{Dot, Int8, Requantized};
use crate::kernels::Class;
use crate::kernels::scalar::fast;
use crate::kernels::vector::int8::requantize::{Codes, requantize};
use crate::kernels::vector::{Family, Method, Unpack};
use crate::quant::{Layout, Line, Panels, UNIT_LEN};

pub(crate) struct Fast<D>(PhantomData<D>);

impl<D: Dot> Family for Fast<D> {
    type Lanes = D::Lanes;
    type Method = Int8<D, Requantized>;

    const CLASS: Class = Class::Group;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        layout
    }

    fn takes(layout: Layout) -> bool {
        fast::takes(layout)
    }
}

impl<D: Dot> Unpack for Fast<D> {
    fn unpack<const NR: usize>(
        lanes: D::Lanes,
        weights: &Panels<'_>,
        panels: &[&[Line]; NR],
        first: usize,
        out: &mut [Line],
    ) {
        const { assert!(D::PARTS == 1) };
        let long = Self::Method::known(weights.layout);
        let blocks = out.chunks_exact_mut(NR * unpacked_lines::<D, Requantized>(long));
        for (index, out) in (first..).zip(blocks) {
            let (operands, scales) = out.split_at_mut(NR * long.block_len / UNIT_LEN * D::STEPS);
            for (place, (&panel, scales)) in panels.iter().zip(scales).enumerate() {
                let codes = Codes {
                    lines: &mut operands[place * D::STEPS..],
                    step: NR * D::STEPS,
                    centre: 128,
                };
                requantize(lanes, &weights.layout, (panel, weights.blocks), index, codes, scales);
            }
        }
    }
}
