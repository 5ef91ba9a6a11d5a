//! Works out how a layer in GPTQ's layout has stored its zero points, or finds that nothing says.

use qgemm::woq::{Dtype, GptqZeros, Layer, Scheme, Tensor};
use serde_json::Value;

use super::parts::{Array, word};
use super::settings::BITS;
use super::{LayerSettings, Method, Parts};
use crate::converted::Role;
use crate::error::{invalid, unsupported};
use crate::{Error, ErrorKind, Result};

/// What the settings show.
pub struct Marks {
    is_symmetric: bool,
    /// Whether they say that nothing was taken from the zero points.
    is_v2: bool,
    /// How the writer that they show takes one away.
    v1: Option<GptqZeros>,
    /// The major version of GPTQModel, if they name it and it matters.
    release: Option<u32>,
}

/// Before its version 7, GPTQModel took these from each three words of three-bit zero points. They
/// are not a one in each field.
const OLD_THREE_BIT_STEPS: [u32; 3] = [0x2492_4924, 0x9249_2492, 0x4924_9249];

impl Marks {
    pub fn of(
        settings: &LayerSettings<'_>,
        method: &Method,
        format: Option<String>,
        is_neural_compressor: bool,
    ) -> Result<Self> {
        let mut is_v2 = format.as_deref() == Some("gptq_v2");
        if *method == Method::AutoRound {
            // Before it had `packing_format`, its `backend` chose the packing.
            let packing = match settings.text(&["packing_format"])? {
                None => settings.text(&["backend"])?.unwrap_or_default(),
                Some(packing) => packing,
            };
            is_v2 |= packing.contains("gptqmodel")
                || (packing.starts_with("auto_round") && !packing.contains("gptq"));
        }
        let names_gptqmodel = |tools: &Value| tools.to_string().contains("\"gptqmodel:");
        let is_gptqmodel = settings.any("/meta/quantizer", names_gptqmodel)
            || settings.any("/pack_dtype", Value::is_string);
        let v1 = match (is_gptqmodel, is_neural_compressor) {
            (true, false) => Some(GptqZeros::Borrow),
            (false, true) => Some(GptqZeros::Wrap),
            _ => None,
        };
        let names = |major: &u32| {
            settings.any("/meta/quantizer", |tools| {
                tools.to_string().contains(&format!("\"gptqmodel:{major}."))
            })
        };
        let release = (0..100)
            .filter(|_| is_gptqmodel && settings.integer(BITS).is_ok_and(|bits| bits == 3))
            .find(names);
        Ok(Self { is_symmetric: settings.flag("sym")? == Some(true), is_v2, v1, release })
    }
}

/// The layer, without its order.
pub fn read<'a>(
    parts: &Parts<'a>,
    scheme: Scheme,
    [qweight, scales]: [Tensor<'a>; 2],
    marks: Marks,
    chosen: Option<GptqZeros>,
) -> Result<Layer<'a>> {
    let build = |zeros, qzeros| Ok(Layer::gptq(scheme, zeros, qweight, scales, qzeros, None)?);
    if marks.is_symmetric && !parts.has("qzeros") {
        return build(GptqZeros::Plain, middles(parts, scheme)?);
    }
    let stored = parts.get("qzeros")?;
    let is_three_bits = scheme.bits() == 3;
    if is_three_bits && stored.size != 4 {
        return Err(unsupported(format_args!("a `qzeros` of three bits in {}", stored.dtype)));
    }
    let qzeros = in_words(parts, Role::Zeros, stored, scheme, |word| word)?;
    let old_three_bits = || build(GptqZeros::Plain, with_old_steps(parts, stored)?);
    if marks.is_symmetric {
        // Then the values say which way they are stored, whatever the format is called.
        for zeros in [GptqZeros::Wrap, GptqZeros::Plain] {
            let layer: Layer<'_> = build(zeros, qzeros)?;
            if layer.is_symmetric() {
                return Ok(layer);
            }
        }
        if is_three_bits && let Some(layer) = Some(old_three_bits()?).filter(Layer::is_symmetric) {
            return Ok(layer);
        }
        if chosen.is_none() && stored.bytes.iter().all(|&byte| byte == 0) {
            return Err(invalid("`sym` is true, but `qzeros` holds only zeros"));
        }
    }
    match chosen.or(marks.v1.filter(|_| !marks.is_v2)) {
        Some(GptqZeros::Borrow) if is_three_bits => match marks.release {
            Some(7..) if chosen.is_none() => build(GptqZeros::Wrap, qzeros),
            None if chosen.is_none() => Err(Error::new(
                ErrorKind::Ambiguous,
                "GPTQModel stores three-bit zero points as `borrow` before its version 7 and as `wrap` \
                 since, and the settings name no version",
            )),
            _ => old_three_bits(),
        },
        // A zero point borrows as far as its own word goes.
        Some(GptqZeros::Borrow) if stored.size != 4 => {
            let ones = u64::MAX / ((1 << scheme.bits()) - 1);
            let add_ones = |word: u64| word.wrapping_add(ones);
            build(GptqZeros::Plain, in_words(parts, Role::OtherZeros, stored, scheme, add_ones)?)
        }
        Some(zeros) => build(zeros, qzeros),
        None if marks.is_v2 => Ok(Layer::gptq_v2(scheme, qweight, scales, qzeros, None)?),
        None => Ok(Layer::gptq_v1(scheme, qweight, scales, qzeros, None)?),
    }
}

/// The rows and the words of `qzeros` as i32, which its layer's scales give.
fn shape(parts: &Parts<'_>, scheme: Scheme) -> Result<[usize; 2]> {
    let n = parts.get("qweight")?.matrix()?[1];
    Ok([parts.get("scales")?.count() / n, (n * scheme.bits()).div_ceil(32)])
}

/// For a symmetric layer that has been saved without any.
fn middles<'a>(parts: &Parts<'a>, scheme: Scheme) -> Result<Tensor<'a>> {
    let [groups, words] = shape(parts, scheme)?;
    let bytes = parts.converted.keep(Role::Zeros, groups * words * 4, |out| {
        for row in out.chunks_exact_mut(4 * words) {
            let top_bits = (scheme.bits() - 1..32 * words).step_by(scheme.bits());
            top_bits.for_each(|bit| row[bit / 8] |= 1 << (bit % 8));
        }
        Ok(())
    })?;
    Ok(Tensor::new(Dtype::I32, &[groups, words], bytes))
}

/// `qzeros` with the [`OLD_THREE_BIT_STEPS`] added back.
fn with_old_steps<'a>(parts: &Parts<'a>, stored: Array<'a>) -> Result<Tensor<'a>> {
    let words = stored.matrix()?[1];
    let bytes = parts.converted.keep(Role::OtherZeros, stored.bytes.len(), |out| {
        let pairs = out.as_chunks_mut().0.iter_mut().zip(stored.bytes.as_chunks().0);
        for (index, (out, &word)) in pairs.enumerate() {
            *out = u32::from_le_bytes(word)
                .wrapping_add(OLD_THREE_BIT_STEPS[index % words % 3])
                .to_le_bytes();
        }
        Ok(())
    })?;
    Ok(Tensor::new(stored.woq_dtype()?, stored.shape, bytes))
}

/// `qzeros` as i32. If it is stored in integers of another width, each goes through `change`.
fn in_words<'a>(
    parts: &Parts<'a>,
    role: Role,
    stored: Array<'a>,
    scheme: Scheme,
    change: impl Fn(u64) -> u64,
) -> Result<Tensor<'a>> {
    if stored.size == 4 || stored.is_float() {
        return stored.tensor();
    }
    let ([groups, words], size) = (shape(parts, scheme)?, stored.size);
    let n = parts.get("qweight")?.matrix()?[1];
    let expected = [groups, (n * scheme.bits()).div_ceil(8 * size)];
    if stored.shape != expected {
        let shape = stored.shape;
        return Err(invalid(format_args!("`qzeros` has shape {shape:?}, but needs {expected:?}")));
    }
    let bytes = parts.converted.keep(role, groups * words * 4, |out| {
        for (out, row) in out.chunks_mut(4 * words).zip(stored.bytes.chunks(expected[1] * size)) {
            let changed = row.chunks(size).map(|bytes| change(word(bytes)).to_le_bytes());
            let bytes = changed.flat_map(|bytes| bytes.into_iter().take(size));
            out.iter_mut().zip(bytes).for_each(|(out, byte)| *out = byte);
        }
        Ok(())
    })?;
    Ok(Tensor::new(Dtype::I32, &[groups, words], bytes))
}
