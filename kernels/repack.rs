//! From source weights to panels, on the best lanes that a back end has.

use bytemuck::Zeroable;

use super::Cpu;
use crate::quant::grouped::Packer;
use crate::quant::{Blocks, Line, PANEL_COLUMNS};
use crate::types::Backend;
#[cfg(target_arch = "x86_64")]
use {
    super::vector::{Lanes, repack, repack_groups},
    super::{avx2::Avx2, avx512::Avx512},
};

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
        #[cfg(target_arch = "x86_64")]
        if let Some(grid) = packer.word_grid(first, panels.len()) {
            if let Some(lanes) = self.lanes::<Avx512>() {
                return repack_groups::pack_panels(lanes, (packer, grid), first, panels);
            } else if let Some(lanes) = self.lanes::<Avx2>() {
                return repack_groups::pack_panels(lanes, (packer, grid), first, panels);
            }
        }
        packer.pack_panels(first, panels);
    }

    fn pack_panel(self, blocks: Blocks<'_>, panel: &mut [Line]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(lanes) = self.lanes::<Avx512>() {
            return repack::pack_panel(lanes, blocks, panel);
        } else if let Some(lanes) = self.lanes::<Avx2>() {
            return repack::pack_panel(lanes, blocks, panel);
        }
        panel.fill(Line::zeroed());
        (blocks.format.codec().pack_panel)(blocks.bytes, blocks.stride, blocks.k, panel);
    }

    #[cfg(target_arch = "x86_64")]
    fn lanes<L: Lanes>(self) -> Option<L> {
        let can_run = self.backend >= L::BACKEND && self.cpu.features().contains(L::NEEDS);
        can_run.then(|| L::new(self.cpu))
    }
}
