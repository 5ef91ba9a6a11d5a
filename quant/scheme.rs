//! What codes mean, and how many share a scale.

use std::fmt;

use super::grouped::NF4;
use super::{Codes, Table, UNIT_LEN};
use crate::types::error::{invalid, unsupported};
use crate::types::{Error, Result, ShortName};

/// The kind of codes, and the size of a group.
///
/// An integer weight is `(code − zero) · scale`, a float's is `code · scale`, and a table's is
/// `table[code] · scale`. Until
/// [`with_group_size`](Self::with_group_size) says otherwise, all of K is one group, which
/// checkpoints call "per channel" or a group size of −1.
///
/// It prints as, for example, `int4`, `nf4-g64`, `fp8-g128`, `fp4-g16` or `table-g32`.
#[derive(Clone, Copy, PartialEq)]
pub struct Scheme {
    pub(crate) codes: Codes,
    pub(crate) table: Table,
    group_size: Option<usize>,
}

impl Scheme {
    /// Four-bit integers. Without zero points, `zero` is 8.
    pub const INT4: Self = Self { codes: Codes::Nibbles, table: [0.0; 16], group_size: None };

    /// Eight-bit integers. Without zero points, `zero` is 128.
    pub const INT8: Self = Self { codes: Codes::Bytes, ..Self::INT4 };

    /// The NormalFloat4 table of QLoRA and bitsandbytes.
    pub const NF4: Self = Self { codes: Codes::Indices, table: NF4, group_size: None };

    /// Eight-bit floats: E4M3, which PyTorch calls `float8_e4m3fn`.
    pub const FP8: Self = Self { codes: Codes::E4m3, ..Self::INT4 };

    /// Four-bit floats, E2M1, in groups of `size`.
    pub(crate) const fn fp4(size: usize) -> Self {
        Self { codes: Codes::NarrowLevels, group_size: Some(size), ..Self::INT4 }
    }

    /// Integers of the width that a configuration gives: `bits` in GPTQ's, AWQ's and MLX's, `w_bit` in
    /// older AWQ's, and `num_bits` in compressed-tensors'. Without zero points, `zero` is 2^(`bits` − 1).
    ///
    /// # Errors
    ///
    /// Unless `bits` is from 2 to 6, or 8.
    pub fn int(bits: usize) -> Result<Self> {
        let codes = Self::INTEGERS.iter().find(|codes| codes.bits() == bits).ok_or_else(|| {
            unsupported("bits", format_args!("is {bits}, but only 2 to 6 and 8 are supported"))
        })?;
        Ok(Self { codes: *codes, ..Self::INT4 })
    }

    pub(crate) const INTEGERS: &[Codes] = &[
        Codes::TwoBits,
        Codes::ThreeBits,
        Codes::Nibbles,
        Codes::FiveBits,
        Codes::SixBits,
        Codes::Bytes,
    ];

    /// Four-bit indices into `values`, which may be in any order.
    ///
    /// # Errors
    ///
    /// If a value is not finite.
    pub fn table(values: [f32; 16]) -> Result<Self> {
        Self::named_table("values", values)
    }

    pub(crate) fn named_table(name: &'static str, values: Table) -> Result<Self> {
        match values.iter().position(|value| !value.is_finite()) {
            Some(code) => Err(invalid(name, format_args!("has {} at {code}", values[code]))),
            None => Ok(Self { table: values, ..Self::NF4 }),
        }
    }

    /// Cuts K into groups of `size`. The last one may be shorter.
    ///
    /// Sizes are padded to a multiple of 16, or of 32 unless codes have four or eight bits. That
    /// costs time and memory.
    ///
    /// # Errors
    ///
    /// If `size` is below 16.
    pub fn with_group_size(self, size: usize) -> Result<Self> {
        if size < UNIT_LEN {
            let reason = format_args!("is {size}, but the smallest supported is {UNIT_LEN}");
            return Err(unsupported("group_size", reason));
        }
        Ok(Self { group_size: Some(size), ..self })
    }

    /// The width of a code.
    pub fn bits(self) -> usize {
        self.codes.bits()
    }

    /// The size of a group, or `None` if all of K is one.
    pub fn group_size(self) -> Option<usize> {
        self.group_size
    }

    /// The size of a group in rows of `k`, which is never zero.
    pub(crate) fn group_len(self, k: usize) -> usize {
        self.group_size.unwrap_or(k.max(1))
    }

    /// How many scales a row of `k` has.
    pub(crate) fn groups(self, k: usize) -> usize {
        k.div_ceil(self.group_len(k))
    }

    /// The bytes that so many codes take.
    pub(crate) fn bytes(self, codes: usize) -> usize {
        codes / 8 * self.bits() + (codes % 8 * self.bits()).div_ceil(8)
    }

    /// The same in 32-bit words.
    pub(crate) fn words(self, codes: usize) -> usize {
        self.bytes(codes).div_ceil(4)
    }

    /// Refuses this scheme on behalf of `user`, unless its codes are one of `kinds`.
    pub(crate) fn require(self, kinds: &[Codes], user: &str) -> Result<()> {
        if kinds.contains(&self.codes) { Ok(()) } else { Err(self.unsupported_by(user)) }
    }

    pub(crate) fn unsupported_by(self, user: &str) -> Error {
        unsupported("scheme", format_args!("is {self}, which is not supported for {user}"))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.codes {
            Codes::Indices if self.table == NF4 => ShortName::new("nf4"),
            Codes::Indices => ShortName::new("table"),
            Codes::E4m3 | Codes::NarrowLevels => ShortName::new(format_args!("fp{}", self.bits())),
            _ => ShortName::new(format_args!("int{}", self.bits())),
        };
        match self.group_size {
            Some(size) => f.pad(ShortName::new(format_args!("{}-g{size}", name.as_str())).as_str()),
            None => f.pad(name.as_str()),
        }
    }
}

impl fmt::Debug for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
