//! From source weights to panels, on the best lanes that a back end has.

use bytemuck::Zeroable;

use super::Cpu;
use super::plain::vectorized;
use crate::quant::grouped::Packer;
use crate::quant::{Blocks, Line, PANEL_COLUMNS};
use crate::types::Backend;

/// What packs weights.
#[derive(Clone, Copy)]
pub(crate) struct Repacker {
    pub cpu: Cpu,
    pub backend: Backend,
}

impl Repacker {
    /// Writes all of `panels`, which has as many lines as `blocks` take.
    pub fn pack(self, blocks: Blocks<'_>, panels: &mut [Line]) {
        let panel_lines = panels.len() / blocks.count().div_ceil(PANEL_COLUMNS);
        for (index, panel) in panels.chunks_exact_mut(panel_lines).enumerate() {
            let first = index * PANEL_COLUMNS;
            self.pack_panel(blocks.rows(first, PANEL_COLUMNS.min(blocks.count() - first)), panel);
        }
    }

    /// Writes all of `panels`, which start at row `first` of W.
    pub fn pack_groups(self, packer: &mut Packer<'_>, first: usize, panels: &mut [Line]) {
        vectorized(
            self.cpu,
            self.backend,
            #[inline(always)]
            || packer.pack_panels(first, panels),
        );
    }

    fn pack_panel(self, blocks: Blocks<'_>, panel: &mut [Line]) {
        #[cfg(target_arch = "x86_64")]
        {
            use super::vector::{Lanes, repack::pack_panel};
            use super::{avx2::Avx2, avx512::Avx512};

            let has =
                |backend, needs| self.backend >= backend && self.cpu.features().contains(needs);
            if has(Backend::Avx512, <Avx512>::NEEDS) {
                return pack_panel(<Avx512>::new(self.cpu), blocks, panel);
            } else if has(Backend::Avx2, <Avx2>::NEEDS) {
                return pack_panel(<Avx2>::new(self.cpu), blocks, panel);
            }
        }
        panel.fill(Line::zeroed());
        (blocks.format.codec().pack_panel)(blocks.bytes, blocks.stride, blocks.k, panel);
    }
}
