//! The types of elements.

use std::fmt;

use pyo3::buffer::PyUntypedBuffer;

/// The type of an element. It prints as NumPy names it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Dtype {
    kind: &'static str,
    bits: usize,
}

impl Dtype {
    pub const F32: Self = Self::new("float", 32);
    pub const F16: Self = Self::new("float", 16);
    pub const BF16: Self = Self::new("bfloat", 16);
    pub const U8: Self = Self::new("uint", 8);
    pub const I32: Self = Self::new("int", 32);
    pub const U32: Self = Self::new("uint", 32);
    pub const I64: Self = Self::new("int", 64);

    pub const fn new(kind: &'static str, bits: usize) -> Self {
        Self { kind, bits }
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8)
    }

    pub fn of_buffer(buffer: &PyUntypedBuffer) -> Self {
        let kind = match buffer.format().to_bytes() {
            [code] | [b'@' | b'=' | b'<', code] => match code {
                b'e' | b'f' | b'd' => "float",
                b'b' | b'h' | b'i' | b'l' | b'q' => "int",
                b'B' | b'H' | b'I' | b'L' | b'Q' => "uint",
                b'?' => "bool",
                _ => "other",
            },
            [b'>' | b'!', ..] => "big-endian",
            _ => "other",
        };
        Self::new(kind, 8 * buffer.item_size())
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            "bool" => f.write_str("bool"),
            "other" | "big-endian" => write!(f, "{} type of {} bits", self.kind, self.bits),
            kind => write!(f, "{kind}{}", self.bits),
        }
    }
}

/// Evaluates `$body` with `$T` as the element type of `$array`, which must be a float.
macro_rules! with_float {
    ($array:expr, $T:ident => $body:expr) => {
        match $array.dtype() {
            $crate::dtype::Dtype::F32 => {
                type $T = f32;
                $body
            }
            $crate::dtype::Dtype::F16 => {
                type $T = qgemm::f16;
                $body
            }
            $crate::dtype::Dtype::BF16 => {
                type $T = qgemm::bf16;
                $body
            }
            _ => return Err($array.wrong_type("float32, float16 or bfloat16")),
        }
    };
}
pub(crate) use with_float;
