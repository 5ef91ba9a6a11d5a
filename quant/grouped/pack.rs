//! Repacks group-wise weights, a panel at a time.

use bytemuck::Pod;
use half::bf16;

use super::lines::{self, Words, bit_of, room};
use super::{Arrangement, Grouped, Numbers, WordGrid};
use crate::quant::formats::power_bits;
use crate::quant::header::Header;
use crate::quant::line::each;
use crate::quant::{
    Codes, FP4_LEVELS, Layout, Line, MAX_BLOCK_LEN, PANEL_COLUMNS, ScaleType, Shift, e4m3,
};
use crate::types::Result;
use crate::types::halves::{narrow_f16, widen_f16};
use crate::types::memory::try_filled;

type Sixteen = [f32; PANEL_COLUMNS];

pub(crate) struct Packer<'a> {
    source: &'a Grouped<'a>,
    arrangement: &'a Arrangement,
    layout: Layout,
    /// The current panel's codes, in the order of K.
    codes: Vec<Words>,
}

impl<'a> Packer<'a> {
    pub fn new(
        source: &'a Grouped<'a>,
        arrangement: &'a Arrangement,
        layout: Layout,
    ) -> Result<Self> {
        let codes =
            try_filled(source.k.div_ceil(32 / room(source.kind.bits())), [0; PANEL_COLUMNS])?;
        Ok(Self { source, arrangement, layout, codes })
    }

    /// The blocks in a panel, the lines that each one's codes take with their [`room`], and the lines
    /// in a panel.
    #[inline(always)]
    pub fn sizes(&self) -> [usize; 3] {
        let (layout, blocks) = (self.layout, self.arrangement.groups.len());
        [blocks, layout.block_len * room(layout.codes.bits()) / 32, layout.lines(blocks)]
    }

    /// The codes, if so many `lines` of panels from row `first` on have no padding, and are in order.
    pub fn word_grid(&self, first: usize, lines: usize) -> Option<WordGrid<'a>> {
        let ([blocks, _, panel_lines], Arrangement { columns, order, .. }) =
            (self.sizes(), self.arrangement);
        let is_plain = order.is_none()
            && columns.len() == blocks * self.layout.block_len
            && first + lines / panel_lines * PANEL_COLUMNS <= self.source.n;
        is_plain.then(|| self.source.codes.words_from(columns.start))?
    }

    /// Writes all of `panels`, which start at row `first` of W.
    pub fn pack_panels(&mut self, first: usize, panels: &mut [Line]) {
        let ([_, block_lines, panel_lines], mut block) =
            (self.sizes(), [[0; _]; MAX_BLOCK_LEN / 4]);
        for (index, panel) in panels.chunks_exact_mut(panel_lines).enumerate() {
            self.pack_panel(first + index * PANEL_COLUMNS, &mut block[..block_lines], panel);
        }
    }

    fn pack_panel(&mut self, first: usize, block: &mut [Words], panel: &mut [Line]) {
        let lanes = PANEL_COLUMNS.min(self.source.n - first);
        lines::read_panel(&self.source.codes, first, lanes, self.source.k, &mut self.codes);
        for index in 0..self.arrangement.groups.len() {
            let zeros = self.zeros(first, index);
            for (number, words) in (index * block.len()..).zip(&mut *block) {
                *words = match room(self.layout.codes.bits()) {
                    8 => self.line::<8>(number, &zeros),
                    _ => self.line::<4>(number, &zeros),
                };
            }
            self.write_block(first, index, block, &zeros, panel);
        }
    }

    /// Those of block number `index`, in the panel that starts at row `first`.
    #[inline(always)]
    pub fn zeros(&self, first: usize, index: usize) -> Sixteen {
        match self.layout.shift {
            // The code of a zero weight. For floats it has no bits set.
            Shift::None if self.layout.codes.are_levels() => [0.0; PANEL_COLUMNS],
            Shift::None => [self.layout.centre() as f32; PANEL_COLUMNS],
            _ => self.source.panel_zeros(first, self.arrangement.groups[index]),
        }
    }

    /// Writes that block, given its codes in the order of K.
    #[inline(always)]
    pub fn write_block(
        &self,
        first: usize,
        index: usize,
        codes: &mut [Words],
        zeros: &Sixteen,
        panel: &mut [Line],
    ) {
        let (layout, place) = (self.layout, self.layout.place(index));
        let mut scales = self.source.panel_scales(first, self.arrangement.groups[index]);
        if self.source.has_biases {
            replace_negligible_scales(layout.scale, codes, zeros, &mut scales);
        } else if layout.codes.are_integers() {
            clear_unused_scales(room(layout.codes.bits()), codes, zeros, &mut scales);
        }
        lines::write_block(layout.codes, codes, place.codes_mut(panel));
        write_header(place.header_mut(panel), layout, scales, *zeros);
    }

    /// Line `number` of the panel's codes, in the order of its blocks.
    #[inline(always)]
    fn line<const BITS: usize>(&self, number: usize, zeros: &Sixteen) -> Words {
        let (per_line, Arrangement { columns, order, .. }) = (32 / BITS, self.arrangement);
        let is_whole =
            columns.start.is_multiple_of(per_line) && (number + 1) * per_line <= columns.len();
        if order.is_none() && is_whole {
            return self.codes[columns.start / per_line + number];
        }
        let mut words = [0; PANEL_COLUMNS];
        for (position, place) in (number * per_line..).take(per_line).enumerate() {
            let column =
                columns.start + order.as_ref().map_or(place, |order| order[place] as usize);
            let (codes, bit) = if column < columns.end {
                (self.codes[column / per_line], bit_of(BITS, column % per_line))
            } else {
                (padding(self.source, zeros), 0)
            };
            for (word, codes) in words.iter_mut().zip(codes) {
                *word |= ((codes >> bit) & ((1 << BITS) - 1)) << bit_of(BITS, position);
            }
        }
        words
    }
}

/// Quantizers give a group of zeros any scale, often 1. `Int8Fast` judges the size of weights by
/// their scales, and would round its neighbours to nothing.
#[inline(always)]
fn clear_unused_scales(room: usize, lines: &[Words], zeros: &Sixteen, scales: &mut Sixteen) {
    let (ones, top) = if room == 8 { (0x0101_0101, 255) } else { (0x1111_1111, 15) };
    // A lane of equal codes is rare, so this is usually all that runs.
    if lines[0].iter().fold(true, |all, word| all & (*word != (word & top) * ones)) {
        return;
    }
    for (lane, (scale, &zero)) in scales.iter_mut().zip(zeros).enumerate() {
        let word = lines[0][lane];
        let is_zero = word == (word & top) * ones && (word & top) as f32 == zero;
        if is_zero && lines.iter().all(|line| line[lane] == word) {
            *scale *= 0.0;
        }
    }
}

/// Integer kernels divide a bias by its scale. Where a scale is too small to change any weight, the
/// codes become zeros, and the scale a power of two that keeps the quotient small.
fn replace_negligible_scales(
    kind: ScaleType,
    lines: &mut [Words],
    biases: &Sixteen,
    scales: &mut Sixteen,
) {
    const RATIO: f32 = (1_u64 << 40) as f32;
    let least_exponent = if kind == ScaleType::F16 { 127 - 24 } else { 1 };
    for (lane, (scale, bias)) in scales.iter_mut().zip(biases).enumerate() {
        if bias.abs() >= scale.abs() * RATIO {
            lines.iter_mut().for_each(|line| line[lane] = 0);
            let exponent = (bias.abs().to_bits() >> 23).saturating_sub(8);
            *scale = f32::from_bits(exponent.max(least_exponent) << 23);
        }
    }
}

/// Padding is the smallest weight there is, so that it is finite wherever any weight can be.
#[cold]
#[inline(never)]
fn padding(source: &Grouped<'_>, zeros: &Sixteen) -> Words {
    let magnitude = |&code: &u32| source.table[code as usize].abs().to_bits();
    match source.kind {
        Codes::Indices => [(0..16).min_by_key(magnitude).unwrap_or(0); PANEL_COLUMNS],
        kind => zeros.map(|zero| ((zero + 0.5) as u32).min((1 << kind.bits()) - 1)),
    }
}

/// The smallest header that holds every scale and zero point exactly.
pub(crate) fn narrowest_layout(source: &Grouped<'_>, block_len: usize) -> Layout {
    if source.kind.are_levels() {
        let layout = Layout { block_len, ..Layout::of_levels(source.kind, FP4_LEVELS) };
        return match source.factor {
            Some(factor) => Layout { scale: ScaleType::E4m3, factor, ..layout },
            None => Layout { scale: ScaleType::Power, ..layout },
        };
    }
    // Panel by panel, which suits the cache whichever way the numbers are stored.
    let all = |numbers: &dyn Fn(usize, usize) -> bool| {
        let mut firsts = (0..source.n).step_by(PANEL_COLUMNS);
        firsts.all(|first| (0..source.groups()).all(|group| numbers(first, group)))
    };
    let all_scales = |test: &dyn Fn(Sixteen) -> bool| {
        all(&|first, group| {
            test(source.panel_scales(first, group))
                && (!source.has_biases || test(source.panel_zeros(first, group)))
        })
    };
    let all_zeros = |test: &dyn Fn(Sixteen) -> bool| {
        all(&|first, group| test(source.panel_zeros(first, group)))
    };

    let stored = match source.scales {
        Numbers::Floats { kind, .. } if !source.has_biases => kind,
        _ => ScaleType::F32,
    };
    let scale = if stored == ScaleType::F16 || all_scales(&fit_f16) {
        ScaleType::F16
    } else if stored == ScaleType::Bf16
        || all_scales(&|all| all.iter().all(|s| s.to_bits() as u16 == 0))
    {
        ScaleType::Bf16
    } else {
        ScaleType::F32
    };

    let is_code = |&zero: &f32| f32::from(zero as u8) == zero && zero < 2.0 * source.centre();
    let middle = source.kind.middle() as f32;
    let is_middle = |first: usize, group| {
        let zeros = source.panel_zeros(first, group);
        zeros.iter().take(source.n - first).all(|&zero| zero == middle)
    };
    let shift = match source.zeros {
        _ if source.has_biases => Shift::Bias,
        None if source.centre() == middle => Shift::None,
        _ if all(&is_middle) => Shift::None,
        Some(Numbers::Floats { .. }) if !all_zeros(&|zeros| zeros.iter().all(is_code)) => {
            Shift::FloatZero
        }
        _ => Shift::Zero,
    };
    // A code times a 16-bit scale is exact. With a fraction, `code − zero` must be rounded first.
    let folds_zero = matches!(shift, Shift::None | Shift::Bias)
        || (shift == Shift::Zero && scale != ScaleType::F32);
    Layout { block_len, scale, folds_zero, ..Layout::short(source.kind, shift) }
}

fn fit_f16(values: Sixteen) -> bool {
    values.iter().fold(true, |all, &value| all & (widen_f16(narrow_f16(value)) == value))
}

#[inline(always)]
fn write_header(header: &mut Header, layout: Layout, scales: Sixteen, zeros: Sixteen) {
    #[inline(always)]
    fn put<T: Pod, const SIZE: usize>(header: &mut Header, at: usize, values: [T; PANEL_COLUMNS]) {
        *header.field_mut::<T, SIZE>(at) = values;
    }
    #[inline(always)]
    fn put_floats(header: &mut Header, at: usize, kind: ScaleType, values: Sixteen) {
        match kind {
            ScaleType::F16 => put::<_, 2>(header, at, each(values, narrow_f16)),
            ScaleType::Bf16 => put::<_, 2>(header, at, values.map(bf16::from_f32)),
            ScaleType::F32 => put::<_, 4>(header, at, values),
            ScaleType::Power => put::<_, 2>(
                header,
                at,
                values.map(|power| power_bits((power.to_bits() >> 23) as u8)),
            ),
            ScaleType::E4m3 => put::<_, 1>(header, at, values.map(e4m3::narrow)),
            ScaleType::None => {}
        }
    }
    put_floats(header, 0, layout.scale, scales);
    match layout.shift {
        Shift::Bias => put_floats(header, layout.scale.quarters(), layout.scale, zeros),
        Shift::Zero => put::<_, 1>(header, layout.scale.quarters(), each(zeros, |zero| zero as u8)),
        Shift::FloatZero => put::<_, 4>(header, layout.scale.quarters(), zeros),
        Shift::None | Shift::Offset => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::woq::{Dtype, Layer, Scheme, Tensor};

    /// Of one row of 16 weights, with this scale and zero point.
    fn with_source<T>(
        scheme: Scheme,
        scale: f32,
        zero: Option<f32>,
        ask: impl Fn(&Grouped<'_>) -> T,
    ) -> T {
        let (scale, zero) = (scale.to_le_bytes(), zero.map(f32::to_le_bytes));
        let float = |bytes| Tensor::new(Dtype::F32, &[1], bytes);
        let codes = Tensor::new(Dtype::U8, &[8], &[0; 8]);
        let zeros = zero.as_ref().map(|zero| float(&zero[..]));
        ask(&Layer::new(scheme, 1, 16, codes, float(&scale[..]), zeros).unwrap().parts)
    }

    #[test]
    fn a_zero_point_is_folded_only_where_its_product_with_the_scale_is_exact() {
        for (scale, zero, folds) in [
            (0.5, None, true),
            (0.1, None, true),
            (0.5, Some(3.0), true),
            (0.1, Some(3.0), false),
            (0.5, Some(3.1), false),
        ] {
            let layout =
                with_source(Scheme::INT4, scale, zero, |source| narrowest_layout(source, 16));
            assert_eq!(layout.folds_zero, folds, "scale {scale}, zero {zero:?}");
        }
    }

    #[test]
    fn padding_is_the_code_whose_weight_is_nearest_zero() {
        let code =
            |scheme, zero| with_source(scheme, 1.0, None, |source| padding(source, &[zero; _])[0]);
        assert_eq!([-4.0, 2.4, 2.6, 99.0].map(|zero| code(Scheme::INT4, zero)), [0, 2, 3, 15]);
        assert_eq!(code(Scheme::NF4, 8.0), 7);
    }
}
