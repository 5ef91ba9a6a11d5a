//! Two-dimensional arrays of small integers, read in place at any alignment.

/// Which way the fields of a [`Grid`] share their 32-bit words. Fields fill a word from its
/// lowest bits, and one that does not fit goes on in the next. "Row" and "column" are those of W.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    /// Row after row, so many bits apart.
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

/// Fields of up to eight bits.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub bytes: &'a [u8],
    pub bits: usize,
    pub packing: Packing,
    /// Whether the fields are i8, which are read with 128 added.
    pub is_signed: bool,
}

/// Nibbles or bytes, where each word holds neighbouring columns of one row, from its lowest bits.
#[derive(Clone, Copy)]
pub(crate) struct WordGrid<'a> {
    pub bytes: &'a [u8],
    /// From one row to the next, and from one word of a row to the next. One of them is four.
    pub row_bytes: usize,
    pub word_bytes: usize,
    pub has_nibbles: bool,
    /// The bits to flip, which make signed bytes unsigned.
    pub signs: u32,
}

impl<'a> Grid<'a> {
    pub fn new(bytes: &'a [u8], bits: usize, packing: Packing) -> Self {
        Self { bytes, bits, packing, is_signed: false }
    }

    /// Its fields from `column` on, if they are such words.
    pub(super) fn words_from(&self, column: usize) -> Option<WordGrid<'a>> {
        let row_bytes = match (self.packing, self.bits) {
            (Packing::ColumnWords { .. }, 4 | 8) => 4,
            (Packing::Rows { stride }, 4 | 8) if stride % 8 == 0 && stride > 32 => stride / 8,
            _ => return None,
        };
        (column * self.bits).is_multiple_of(32).then(|| WordGrid {
            bytes: &self.bytes[self.bit(0, column) / 8..],
            row_bytes,
            word_bytes: self.step(),
            has_nibbles: self.bits == 4,
            signs: u32::from(self.is_signed) * 0x8080_8080,
        })
    }

    /// One column's nibbles for sixteen rows from `first` on, if they are two whole words, to each of
    /// which this `addend` has been added.
    #[inline(always)]
    pub(super) fn nibbles(&self, first: usize, column: usize, addend: u32) -> Option<[u32; 16]> {
        let (Packing::RowWords(_), 4, 0) = (self.packing, self.bits, first % 8) else {
            return None;
        };
        let word = |row: usize| self.word(self.bit(row, column) / 8).wrapping_add(addend);
        let (words, mut nibbles) = ([word(first), word(first + 8)], [0; 16]);
        for (row, nibble) in nibbles.iter_mut().enumerate() {
            *nibble = words[row / 8] >> (row % 8 * 4) & 0xf;
        }
        Some(nibbles)
    }

    pub(super) fn mask(&self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }

    /// The first bit of a field.
    #[inline(always)]
    pub(super) fn bit(&self, row: usize, column: usize) -> usize {
        let split = |index: usize| (index * self.bits / 32, index * self.bits % 32);
        match self.packing {
            Packing::Rows { stride } => row * stride + column * self.bits,
            Packing::RowsHighFirst { stride } => (row * stride + column * 4) ^ 4,
            Packing::ColumnWords { stride } => {
                let (word, bit) = split(column);
                (word * stride + row) * 32 + bit
            }
            Packing::RowWords(Words { down, across }) => {
                let (word, bit) = split(row);
                (word * down + column * across) * 32 + bit
            }
            Packing::EvenRowsFirst(Words { down, across }) => {
                (row / 8 * down + column * across) * 32 + row % 8 / 2 * 4 + row % 2 * 16
            }
        }
    }

    /// The bytes from a word to the one in which its fields go on.
    #[inline(always)]
    pub(super) fn step(&self) -> usize {
        4 * match self.packing {
            Packing::Rows { .. } | Packing::RowsHighFirst { .. } => 1,
            Packing::ColumnWords { stride } => stride,
            Packing::RowWords(words) | Packing::EvenRowsFirst(words) => words.down,
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> u8 {
        let bit = self.bit(row, column);
        let mut field = self.bytes[bit / 8] >> (bit % 8);
        if bit % 8 + self.bits > 8 {
            let next = if bit % 32 < 24 { bit / 8 + 1 } else { bit / 32 * 4 + self.step() };
            field |= self.bytes[next] << (8 - bit % 8);
        }
        (field & self.mask()) ^ (u8::from(self.is_signed) << 7)
    }

    /// The field, after one has been added to every field of its word, with carries. Fields must
    /// fill a word exactly.
    #[inline(always)]
    pub(super) fn get_plus_one(&self, row: usize, column: usize) -> u8 {
        let bit = self.bit(row, column);
        let word = self.word(bit / 32 * 4).wrapping_add(u32::MAX / u32::from(self.mask()));
        (word >> (bit % 32)) as u8 & self.mask()
    }

    #[inline(always)]
    pub(super) fn word(&self, byte: usize) -> u32 {
        u32::from_le_bytes(self.bytes[byte..byte + 4].as_chunks().0[0])
    }
}
