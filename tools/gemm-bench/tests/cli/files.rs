//! Writes and reads small `.npy` files, from the format's description.

pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}");
    let header = format!("{header:<117}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data]
        .concat()
}

/// The header and the values of an f32 file.
pub fn read_npy(file: &[u8]) -> (String, Vec<f32>) {
    let (header, data) = file[10..].split_at(u16::from_le_bytes([file[8], file[9]]).into());
    let values = data.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word));
    (String::from_utf8_lossy(header).replace(' ', ""), values.collect())
}
