//! Two-dimensional arrays of small integers, read in place at any alignment.

use crate::quant::PANEL_COLUMNS;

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
    /// Added to each field, wrapping within its width.
    pub bias: u8,
}

impl<'a> Grid<'a> {
    pub fn new(bytes: &'a [u8], bits: usize, packing: Packing) -> Self {
        Self { bytes, bits, packing, bias: 0 }
    }

    fn mask(&self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }

    /// How many fields precede this one.
    #[inline]
    fn index(&self, row: usize, column: usize) -> usize {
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

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> u8 {
        let bit = self.index(row, column) * self.bits;
        (self.bytes[bit / 8] >> (bit % 8)).wrapping_add(self.bias) & self.mask()
    }

    /// The field, after one has been added to every field of its word, with carries.
    #[inline]
    pub(super) fn get_plus_one(&self, row: usize, column: usize) -> u8 {
        let bit = self.index(row, column) * self.bits;
        let word = self.word(bit / 32 * 4).wrapping_add(u32::MAX / u32::from(self.mask()));
        (word >> (bit % 32)) as u8 & self.mask()
    }

    /// Fills `out[column][lane]` with the field of row `first + lane`, for so many `lanes`.
    /// The other lanes get anything that fits in a field.
    pub(super) fn read_panel(&self, first: usize, lanes: usize, out: &mut [[u8; PANEL_COLUMNS]]) {
        let done = match (self.packing, self.bits) {
            (Packing::EvenRowsFirst(_), _) => self.read_even_rows_first(first, lanes, out),
            (Packing::RowWords(_), _) => 0,
            (Packing::RowsHighFirst { stride }, _) if stride % 2 == 1 => 0,
            (_, 4) => self.read_words::<8>(first, lanes, out),
            _ => self.read_words::<4>(first, lanes, out),
        };
        for (column, fields) in out.iter_mut().enumerate().skip(done) {
            for (lane, field) in fields[..lanes].iter_mut().enumerate() {
                *field = self.get(first + lane, column);
            }
        }
    }

    /// Reads whole words of neighbouring columns, and returns how many columns that was.
    fn read_words<const FIELDS: usize>(
        &self,
        first: usize,
        lanes: usize,
        out: &mut [[u8; PANEL_COLUMNS]],
    ) -> usize {
        let bits = 32 / FIELDS;
        let starts: [usize; PANEL_COLUMNS] =
            std::array::from_fn(|lane| self.index(first + lane.min(lanes - 1), 0) * bits / 8);
        let step = self.index(0, FIELDS) * bits / 8;
        let high_first = matches!(self.packing, Packing::RowsHighFirst { .. });
        let (bias, mask) = (self.bias, self.mask());
        let whole = out.as_chunks_mut::<FIELDS>().0;
        for (index, out) in whole.iter_mut().enumerate() {
            let mut words = [0; PANEL_COLUMNS];
            for (word, start) in words.iter_mut().zip(starts) {
                *word = self.word(start + index * step);
            }
            // Byte by byte and then nibble by nibble, which the compiler vectorizes.
            for (byte, out) in out.chunks_exact_mut(FIELDS / 4).enumerate() {
                let bytes = words.map(|word| (word >> (8 * byte)) as u8);
                for (half, out) in out.iter_mut().enumerate() {
                    let fields =
                        if (half == 1) != high_first { bytes.map(|b| b >> 4) } else { bytes };
                    *out = fields.map(|field| field.wrapping_add(bias) & mask);
                }
            }
        }
        whole.len() * FIELDS
    }

    fn read_even_rows_first(
        &self,
        first: usize,
        lanes: usize,
        out: &mut [[u8; PANEL_COLUMNS]],
    ) -> usize {
        /// Moves each of four nibbles to the bottom of its own sixteen bits.
        fn spread(nibbles: u32) -> u64 {
            let pairs = (u64::from(nibbles) | u64::from(nibbles) << 24) & 0x00ff_0000_00ff;
            (pairs | pairs << 12) & 0x000f_000f_000f_000f
        }
        debug_assert_eq!(self.bias, 0);
        let starts = [0, 8].map(|lane| self.index(first + if lane < lanes { lane } else { 0 }, 0));
        let step = self.index(0, 1);
        for (column, out) in out.iter_mut().enumerate() {
            for (out, start) in out.as_chunks_mut().0.iter_mut().zip(starts) {
                let word = self.word((start + column * step) / 2);
                *out = (spread(word & 0xffff) | spread(word >> 16) << 8).to_le_bytes();
            }
        }
        out.len()
    }

    #[inline(always)]
    fn word(&self, byte: usize) -> u32 {
        u32::from_le_bytes(self.bytes[byte..byte + 4].as_chunks().0[0])
    }
}
