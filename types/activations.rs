//! X, and how it is to be quantized.

use std::fmt;

use super::element::Floats;
use super::error::invalid;
use super::{Element, MatRef, Result, Shape};

/// An integer type that quantized activations may have: `i8` or `u8`.
#[expect(private_bounds, reason = "this seals the trait and hides its methods")]
pub trait ActivationCode: Sealed + Copy + Send + Sync + 'static {}

impl ActivationCode for i8 {}
impl ActivationCode for u8 {}

trait Sealed: Sized {
    /// Flipping these bits of a code moves it into the range of i8.
    const FLIP: u8;

    /// A bound would make the crate that casts them a part of the API.
    fn bytes(codes: &[Self]) -> &[u8];
}

impl Sealed for i8 {
    const FLIP: u8 = 0;

    fn bytes(codes: &[Self]) -> &[u8] {
        bytemuck::must_cast_slice(codes)
    }
}

impl Sealed for u8 {
    const FLIP: u8 = 0x80;

    fn bytes(codes: &[Self]) -> &[u8] {
        codes
    }
}

/// The X of a product.
///
/// A [`MatRef`] of floats converts to this by itself, and [`Precision::Int8`] then finds a scale
/// for each block of each row. The constructors are for *static* quantization, where calibration
/// has fixed one scale and zero point for all of X: a value is `(code − zero_point) · scale`.
///
/// A zero point other than 0 in i8 or 128 in u8 is taken out of the finished sum, in f32. That
/// rounds as if X were `scale` times the zero point's distance from those values.
///
/// ```
/// # use qgemm::{Activations, Format, Gemm, MatMut, MatRef, PackedWeights};
/// # let blocks = Format::Q4_0.quantize(MatRef::new(&[1.0; 32], 1, 32)?)?;
/// # let weights = PackedWeights::from_blocks(Format::Q4_0, &blocks, 1, 32)?;
/// let (codes, mut y) = ([130_u8; 32], [0.0_f32]);
/// let x = Activations::quantized(MatRef::new(&codes, 1, 32)?, 0.25, 128)?;
/// Gemm::new().matmul(x, &weights, MatMut::new(&mut y, 1, 1)?)?;
/// assert_eq!(y, [16.0]);
/// # Ok::<(), qgemm::Error>(())
/// ```
///
/// [`Precision::Int8`]: crate::Precision::Int8
#[derive(Clone, Copy)]
pub struct Activations<'a> {
    data: Values<'a>,
    pub(crate) shape: Shape,
    pub(crate) calibration: Option<Calibration>,
}

/// A scale, and a zero point within the range of i8.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Calibration {
    pub scale: f32,
    pub zero: i8,
}

/// A slice of X.
#[derive(Clone, Copy)]
pub(crate) enum Values<'a> {
    Floats(Floats<'a>),
    Codes(&'a [u8], Decoder),
}

/// Turns a caller's codes into floats, from which quantizing gives the same codes again.
#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    flip: u8,
    calibration: Calibration,
}

impl<'a> Activations<'a> {
    /// Floats that the integer precisions round to `round(x / scale) + zero_point`, with ties to
    /// even, and clamp to the range of the zero point's type. Float kernels use them as they are.
    ///
    /// # Errors
    ///
    /// Unless `scale` is from 2⁻¹²⁶ to 2¹²⁰.
    pub fn calibrated<T: Element, C: ActivationCode>(
        x: MatRef<'a, T>,
        scale: f32,
        zero_point: C,
    ) -> Result<Self> {
        Ok(Self { calibration: Some(Calibration::new(scale, zero_point)?), ..x.into() })
    }

    /// Codes that are already quantized. No kernel rounds them again.
    ///
    /// # Errors
    ///
    /// Unless `scale` is from 2⁻¹²⁶ to 2¹²⁰.
    pub fn quantized<C: ActivationCode>(
        codes: MatRef<'a, C>,
        scale: f32,
        zero_point: C,
    ) -> Result<Self> {
        let calibration = Calibration::new(scale, zero_point)?;
        let (codes, shape) = codes.into_parts();
        let decoder = Decoder { flip: C::FLIP, calibration };
        let data = Values::Codes(C::bytes(codes), decoder);
        Ok(Self { data, shape, calibration: Some(calibration) })
    }

    pub(crate) fn are_codes(&self) -> bool {
        matches!(self.data, Values::Codes(..))
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> Values<'a> {
        let (start, len) = (row * self.shape.stride, self.shape.cols);
        match self.data {
            Values::Floats(floats) => Values::Floats(floats.slice(start, len)),
            Values::Codes(codes, decoder) => Values::Codes(&codes[start..][..len], decoder),
        }
    }
}

impl<'a, T: Element> From<MatRef<'a, T>> for Activations<'a> {
    fn from(x: MatRef<'a, T>) -> Self {
        let (floats, shape) = x.into_parts();
        Self { data: Values::Floats(T::erase(floats)), shape, calibration: None }
    }
}

impl Calibration {
    fn new<C: ActivationCode>(scale: f32, zero_point: C) -> Result<Self> {
        // In this range, any code times the scale is a normal float.
        if !(f32::MIN_POSITIVE..=(1_u128 << 120) as f32).contains(&scale) {
            let reason = format_args!("is {scale:e}, not a number from 2⁻¹²⁶ to 2¹²⁰");
            return Err(invalid("scale", reason));
        }
        Ok(Self { scale, zero: (C::bytes(&[zero_point])[0] ^ C::FLIP) as i8 })
    }
}

impl Decoder {
    /// The code of the value zero.
    #[inline(always)]
    pub fn zero(self) -> u8 {
        self.calibration.zero as u8 ^ self.flip
    }

    #[inline(always)]
    pub fn value(self, code: u8) -> f32 {
        let Calibration { scale, zero } = self.calibration;
        (i32::from((code ^ self.flip) as i8) - i32::from(zero)) as f32 * scale
    }
}

impl Values<'_> {
    pub fn get(self, index: usize) -> f32 {
        match self {
            Self::Floats(floats) => floats.get(index),
            Self::Codes(codes, decoder) => decoder.value(codes[index]),
        }
    }
}

impl fmt::Debug for Activations<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Activations").field(&self.shape).field(&self.calibration).finish()
    }
}
