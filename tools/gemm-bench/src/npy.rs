//! NumPy's `.npy` files.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bench_kit::data;
use npyz::{DType, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};
use qgemm::f16;

/// NumPy's own header for 64 dimensions is a third of this.
const MAX_HEADER_BYTES: usize = 4096;

/// An array of floats in C order.
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Refuses a result over 4 GiB. Small files can ask for one of any size, and it is held in memory.
pub fn check_result(rows: usize, cols: usize) -> Result<()> {
    const MOST: usize = 1 << 30;
    ensure!(
        rows.saturating_mul(cols) <= MOST,
        "the result, {rows} × {cols}, is over the limit of {MOST} values"
    );
    Ok(())
}

pub fn open(path: &Path) -> Result<Array> {
    read(&crate::file::map(path)?).with_context(|| path.display().to_string())
}

/// Reads f16, f32 or f64 values in either byte order and either memory order.
pub fn read(file: &[u8]) -> Result<Array> {
    let data_bytes = screen_header(file)?;
    // The parser's own messages draw the header over several lines.
    let npy = NpyFile::new(file).ok().context("the .npy header is damaged or its type unknown")?;
    let size = match npy.dtype() {
        DType::Plain(plain) if plain.type_char() == TypeChar::Float => plain.size_field(),
        _ => 0,
    };
    let needed = npy.len().saturating_mul(size);
    ensure!(
        needed <= data_bytes as u64,
        "the shape {:?} needs {needed} bytes and only {data_bytes} follow: the file is truncated",
        npy.shape()
    );
    match size {
        2 => collect(npy, f16::to_f32_const),
        4 => collect(npy, |value: f32| value),
        8 => collect(npy, |value: f64| value as f32),
        _ => bail!("the type is {}, not float16, float32 or float64", npy.dtype().descr()),
    }
}

/// Refuses headers on which the parser would allocate, recurse or overflow without limit.
/// Returns how many bytes follow the header.
fn screen_header(file: &[u8]) -> Result<usize> {
    let (length, rest) = match file.strip_prefix(b"\x93NUMPY").context("not a .npy file")? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => bail!("the .npy header is truncated or of an unknown version"),
    };
    let length = length as usize;
    ensure!(length <= MAX_HEADER_BYTES, "the .npy header is over {MAX_HEADER_BYTES} bytes long");
    let (header, data) = rest.split_at_checked(length).context("the .npy header is truncated")?;
    let header = String::from_utf8_lossy(header);
    ensure!(header.matches(['{', '(', '[']).count() <= 2, "the array is not of plain floats");
    // A decimal dimension is the only number that NumPy starts a word with.
    let words = header.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut dimensions = words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let values =
        dimensions.try_fold(1_u64, |all, one| all.checked_mul(one.parse::<u64>().ok()?.max(1)));
    // The parser would also work out sums.
    ensure!(
        values.is_some() && !header.contains(['+', '-']),
        "the array's shape is damaged or too large"
    );
    Ok(data.len())
}

fn collect<T: npyz::Deserialize>(npy: NpyFile<&[u8]>, widen: impl Fn(T) -> f32) -> Result<Array> {
    let shape =
        npy.shape().iter().map(|&size| size.try_into()).collect::<Result<Vec<usize>, _>>()?;
    let mut values: Vec<f32> = data::zeros(1, npy.len().try_into()?)?;
    let order = npy.order();
    for (stored, value) in npy.data::<T>()?.enumerate() {
        let index = match order {
            Order::C => stored,
            Order::Fortran => {
                let next_axis = |(index, rest), &size| (index * size + rest % size, rest / size);
                shape.iter().fold((0, stored), next_axis).0
            }
        };
        values[index] = widen(value?);
    }
    Ok(Array { shape, values })
}

/// Writes f32 values.
pub fn write(out: &mut dyn Write, array: &Array) -> Result<()> {
    let shape: Vec<u64> = array.shape.iter().map(|&size| size as u64).collect();
    let options = WriteOptions::new().default_dtype().shape(&shape);
    let mut writer = options.writer(out).begin_nd()?;
    writer.extend(array.values.iter().copied())?;
    Ok(writer.finish()?)
}
