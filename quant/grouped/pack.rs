//! Repacks group-wise weights, a panel at a time.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Arrangement, Grouped};
use crate::Result;
use crate::error::try_filled;
use crate::quant::header::Header;
use crate::quant::{Codes, Layout, Line, PANEL_COLUMNS, ScaleType, Shift};

/// One code for each column of a panel.
type Lanes = [u8; PANEL_COLUMNS];

pub(crate) struct Packer<'a> {
    source: &'a Grouped<'a>,
    arrangement: &'a Arrangement,
    pub layout: Layout,
    /// The current panel's codes at each column of W. One more entry holds the padding.
    codes: Vec<Lanes>,
}

impl<'a> Packer<'a> {
    pub fn new(source: &'a Grouped<'a>, arrangement: &'a Arrangement) -> Result<Self> {
        let layout = narrowest_layout(source, arrangement.block_len);
        let codes = try_filled(source.k + 1, [0; PANEL_COLUMNS])?;
        Ok(Self { source, arrangement, layout, codes })
    }

    /// Fills the panel that starts at row `first` of W.
    pub fn pack_panel(&mut self, first: usize, panel: &mut [Line]) {
        let Self { source, arrangement, layout, .. } = *self;
        let lanes = PANEL_COLUMNS.min(source.n - first);
        source.codes.read_panel(first, lanes, &mut self.codes[..source.k]);
        for (index, &group) in arrangement.groups.iter().enumerate() {
            let [scales, zeros] = source.header(first, group);
            write_header(layout.place(index).header_mut(panel), layout, scales, zeros);

            let (lines, start) = (layout.place(index).codes_mut(panel), index * layout.block_len);
            let column = |place: usize| match &arrangement.order {
                Some(order) => order[start + place] as usize,
                None => source.k.min(start + place),
            };
            if column(layout.block_len - 1) == source.k {
                self.codes[source.k] = zeros.map(|zero| code_nearest_zero(source, zero));
            }
            let codes = |place: usize| self.codes[column(place)];
            for (index, line) in lines.iter_mut().enumerate() {
                *line = interleave(std::array::from_fn(|byte| match layout.codes {
                    Codes::Bytes => codes(4 * index + byte),
                    _ => join_nibbles(codes(8 * index + byte), codes(8 * index + byte + 4)),
                }));
            }
        }
    }
}

#[inline(always)]
fn join_nibbles(low: Lanes, high: Lanes) -> Lanes {
    std::array::from_fn(|lane| low[lane] | high[lane] << 4)
}

#[inline(always)]
fn interleave([a, b, c, d]: [Lanes; 4]) -> Line {
    Line(std::array::from_fn(|lane| [a[lane], b[lane], c[lane], d[lane]]))
}

/// Padding is the smallest weight there is, so that it is finite wherever any weight can be.
fn code_nearest_zero(source: &Grouped<'_>, zero: f32) -> u8 {
    let magnitude = |code: &u8| source.table[usize::from(*code)].abs().to_bits();
    match source.kind {
        Codes::Indices => (0..16).min_by_key(magnitude).unwrap_or(0),
        Codes::Nibbles => (zero.round() as u8).min(15),
        _ => zero.round() as u8,
    }
}

/// The smallest header that holds every scale and zero point exactly.
fn narrowest_layout(source: &Grouped<'_>, block_len: usize) -> Layout {
    let (mut is_f16, mut is_bf16, mut folds_zero) = (true, true, true);
    let (mut is_centred, mut is_code) = (true, true);
    let (centre, groups) = (source.centre(), source.groups());
    // Panel by panel, which suits the cache whichever way the scales are stored.
    for first in (0..source.n).step_by(PANEL_COLUMNS) {
        for group in 0..groups {
            let [scales, zeros] = source.header(first, group);
            let mut narrowed = [0.0; PANEL_COLUMNS];
            to_f16(scales).convert_to_f32_slice(&mut narrowed);
            is_f16 &= narrowed == scales;
            for (scale, zero) in scales.into_iter().zip(zeros) {
                is_bf16 &= scale.to_bits() as u16 == 0;
                is_centred &= zero == centre;
                is_code &= f32::from(zero as u8) == zero && zero < 2.0 * centre;
                folds_zero &= f64::from(zero * scale) == f64::from(zero) * f64::from(scale);
            }
        }
    }
    let scale = match (is_f16, is_bf16) {
        (true, _) => ScaleType::F16,
        (_, true) => ScaleType::Bf16,
        _ => ScaleType::F32,
    };
    let shift = match (is_centred, is_code) {
        (true, _) => Shift::None,
        (_, true) => Shift::Zero,
        _ => Shift::FloatZero,
    };
    // A weight is defined to round `code − zero` first, which only a fraction can show.
    Layout { codes: source.kind, block_len, scale, shift, folds_zero: folds_zero && is_code }
}

fn to_f16(values: [f32; PANEL_COLUMNS]) -> [f16; PANEL_COLUMNS] {
    let mut halves = [f16::ZERO; PANEL_COLUMNS];
    halves.convert_from_f32_slice(&values);
    halves
}

fn write_header(
    header: &mut Header,
    layout: Layout,
    scales: [f32; PANEL_COLUMNS],
    zeros: [f32; PANEL_COLUMNS],
) {
    fn put<T: Pod, const SIZE: usize>(header: &mut Header, at: usize, values: [T; PANEL_COLUMNS]) {
        *header.field_mut::<T, SIZE>(at) = values;
    }
    match layout.scale {
        ScaleType::F16 => put::<_, 2>(header, 0, to_f16(scales)),
        ScaleType::Bf16 => put::<_, 2>(header, 0, scales.map(bf16::from_f32)),
        ScaleType::F32 => put::<_, 4>(header, 0, scales),
        ScaleType::None => {}
    }
    match layout.shift {
        Shift::Zero => put::<_, 1>(header, layout.scale.quarters(), zeros.map(|zero| zero as u8)),
        Shift::FloatZero => put::<_, 4>(header, layout.scale.quarters(), zeros),
        Shift::None | Shift::Offset => {}
    }
}
