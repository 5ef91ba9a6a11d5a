//! Writes small GGUF files, from the format's description.

pub struct Tensor {
    pub name: &'static str,
    pub dimensions: Vec<u64>,
    pub ggml_type: u32,
    pub data: Vec<u8>,
}

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn gguf_start(tensors: u64, keys: u64) -> Vec<u8> {
    [&b"GGUF"[..], &3_u32.to_le_bytes(), &tensors.to_le_bytes(), &keys.to_le_bytes()].concat()
}

/// A file with an alignment of 64, and metadata that has to be skipped.
pub fn gguf(tensors: &[Tensor]) -> Vec<u8> {
    gguf_part(tensors, &[])
}

/// The same with more keys, whose values are u16.
pub fn gguf_part(tensors: &[Tensor], keys: &[(&str, u16)]) -> Vec<u8> {
    let u32 = |value: u32| value.to_le_bytes().to_vec();
    let u64 = |value: u64| value.to_le_bytes().to_vec();
    let mut parts = vec![gguf_start(tensors.len() as u64, 3 + keys.len() as u64)];
    for (key, value) in keys {
        parts.extend([string(key), u32(2), value.to_le_bytes().into()]);
    }
    parts.extend([string("tokens"), u32(9), u32(8), u64(2), string("a"), string("bc")]);
    parts.extend([string("general.alignment"), u32(4), u32(64)]);
    parts.extend([string("nested"), u32(9), u32(9), u64(1), u32(2), u64(3), vec![0; 6]]);
    let mut data = Vec::new();
    for tensor in tensors {
        data.resize(data.len().next_multiple_of(64), 0);
        parts.extend([string(tensor.name), u32(tensor.dimensions.len() as u32)]);
        parts.extend(tensor.dimensions.iter().copied().map(u64));
        parts.extend([u32(tensor.ggml_type), u64(data.len() as u64)]);
        data.extend(&tensor.data);
    }
    let mut file = parts.concat();
    file.resize(file.len().next_multiple_of(64), 0);
    [file, data].concat()
}
