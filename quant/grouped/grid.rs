//! Two-dimensional arrays of small integers, read in place at any alignment.

/// Which way the fields of a [`Grid`] share their 32-bit words. Fields fill a word from its
/// lowest bits. "Row" and "column" are those of W.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    /// Row after row, so many fields apart.
    Rows { stride: usize },
    /// The same with no gaps, and the high nibble of each byte first.
    RowsHighFirst { stride: usize },
    /// A word holds neighbouring columns of one row. So many words make one run of columns.
    ColumnWords { stride: usize },
    /// A word holds neighbouring rows of one column.
    RowWords(Words),
    /// The same, with rows 0, 2, 4, 6, 1, 3, 5, 7 from the lowest nibble.
    EvenRowsFirst(Words),
}

/// How many words apart the next rows and the next column are.
#[derive(Clone, Copy)]
pub(crate) struct Words {
    pub down: usize,
    pub across: usize,
}

/// Fields of four or eight bits.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub bytes: &'a [u8],
    pub bits: usize,
    pub packing: Packing,
    /// Whether the fields are i8, which are read with 128 added.
    pub is_signed: bool,
}

impl<'a> Grid<'a> {
    pub fn new(bytes: &'a [u8], bits: usize, packing: Packing) -> Self {
        Self { bytes, bits, packing, is_signed: false }
    }

    pub(super) fn mask(&self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }

    /// How many fields precede this one.
    #[inline(always)]
    pub(super) fn index(&self, row: usize, column: usize) -> usize {
        let shift = if self.bits == 4 { 3 } else { 2 };
        let split = |index: usize| (index >> shift, index & ((1 << shift) - 1));
        match self.packing {
            Packing::Rows { stride } => row * stride + column,
            Packing::RowsHighFirst { stride } => (row * stride + column) ^ 1,
            Packing::ColumnWords { stride } => {
                let (word, field) = split(column);
                ((word * stride + row) << shift) + field
            }
            Packing::RowWords(Words { down, across }) => {
                let (word, field) = split(row);
                ((word * down + column * across) << shift) + field
            }
            Packing::EvenRowsFirst(Words { down, across }) => {
                let (word, field) = split(row);
                ((word * down + column * across) << shift) + field / 2 + field % 2 * 4
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> u8 {
        let bit = self.index(row, column) * self.bits;
        ((self.bytes[bit / 8] >> (bit % 8)) & self.mask()) ^ (u8::from(self.is_signed) << 7)
    }

    /// The field, after one has been added to every field of its word, with carries.
    #[inline(always)]
    pub(super) fn get_plus_one(&self, row: usize, column: usize) -> u8 {
        let bit = self.index(row, column) * self.bits;
        let word = self.word(bit / 32 * 4).wrapping_add(u32::MAX / u32::from(self.mask()));
        (word >> (bit % 32)) as u8 & self.mask()
    }

    #[inline(always)]
    pub(super) fn word(&self, byte: usize) -> u32 {
        u32::from_le_bytes(self.bytes[byte..byte + 4].as_chunks().0[0])
    }
}
