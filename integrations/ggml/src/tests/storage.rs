//! A buffer behaves as plain bytes would, and holds weights once.

use std::io::Write;

use fastrand::Rng;
use memmap2::MmapOptions;
use qgemm::Format;

use super::{get, packed_buffer, placed, set, tensor};
use crate::abi::Tensor;
use crate::buffer::{CALLS, store_of};
use crate::view::View;

fn random(len: usize, rng: &mut Rng) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// The bytes that products would see.
fn packed_bytes(tensor: &Tensor) -> Vec<u8> {
    let view = View::of(tensor).unwrap();
    let matrices = store_of(tensor).unwrap().matrices(view).unwrap();
    let mut bytes = vec![0; matrices.len() * view.matrix_bytes()];
    for (matrix, out) in matrices.iter().zip(bytes.chunks_mut(view.matrix_bytes())) {
        matrix.read_blocks(out).unwrap();
    }
    bytes
}

#[test]
fn any_mix_of_writes_reads_and_views_equals_plain_bytes() {
    for &format in Format::ALL {
        let mut rng = Rng::with_seed(format.ggml_type().into());
        let (row, size) = (format.byte_len(1, 512).unwrap(), format.byte_len(3 * 20, 512).unwrap());
        let (buffer, mut model) = (packed_buffer(2 * size), vec![0; 2 * size]);
        for step in 0..200 {
            let base = size * rng.usize(..2);
            let whole = placed(tensor(format, [512, 20, 3, 1]), &buffer, base);
            let start = [0, rng.usize(..size)][rng.usize(..2)];
            let end = [size, rng.usize(start + 1..=size)][rng.usize(..2)];
            let part = &mut model[base + start..base + end];
            match rng.usize(..12) {
                0..4 => {
                    rng.fill(part);
                    set(&whole, part, start);
                }
                4 => {
                    part.fill(step);
                    CALLS.fill.unwrap()(&buffer, &whole, step, start, end - start);
                }
                5 => {
                    model.fill(step);
                    CALLS.clear.unwrap()(&buffer, step);
                }
                6..8 => assert!(get(&whole, start, end - start) == part, "{format} {step}"),
                8..10 => assert!(packed_bytes(&whole) == model[base..][..size], "{format} {step}"),
                _ => {
                    // The second half of rows 1 to 4 of each matrix.
                    let half = Tensor { sizes: [256, 4, 3, 1], view_source: &whole, ..whole };
                    let half = placed(half, &buffer, base + row + row / 2);
                    let rows = (0..12)
                        .map(|index| &model[base + (index / 4 * 20 + index % 4 + 1) * row..]);
                    let expected = rows.flat_map(|bytes| &bytes[row / 2..row]);
                    assert!(packed_bytes(&half).iter().eq(expected), "{format} {step}");
                }
            }
        }
    }
}

/// How many of the pages in a range this process has in memory.
fn resident_share(start: *const u8, len: usize) -> f64 {
    use std::os::unix::fs::FileExt;
    // SAFETY: it only reads a setting.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (mut entries, map) =
        (vec![0_u64; len / page], std::fs::File::open("/proc/self/pagemap").unwrap());
    map.read_exact_at(bytemuck::cast_slice_mut(&mut entries), (start.addr() / page * 8) as u64)
        .unwrap();
    entries.iter().filter(|&entry| entry >> 63 == 1).count() as f64 / entries.len() as f64
}

#[test]
fn weights_are_held_once_however_they_arrive() {
    let size = Format::Q4_0.byte_len(1024, 4096).unwrap();
    let bytes = random(size, &mut Rng::with_seed(0));
    for piece in [size, 100_000] {
        let buffer = packed_buffer(size);
        let weights = placed(tensor(Format::Q4_0, [4096, 1024, 1, 1]), &buffer, 0);
        (0..)
            .step_by(piece)
            .zip(bytes.chunks(piece))
            .for_each(|(offset, piece)| set(&weights, piece, offset));
        assert!(packed_bytes(&weights) == bytes);
        assert_eq!(resident_share(weights.data, size), 0.0);
        assert!(get(&weights, 0, size) == bytes);
        assert_eq!(resident_share(weights.data, size), 1.0);
    }
}

#[test]
fn a_shared_mapping_is_released_and_a_private_one_keeps_its_changes() {
    let size = Format::Q4_0.byte_len(256, 4096).unwrap();
    let (bytes, mut file) = (random(size, &mut Rng::with_seed(0)), tempfile::tempfile().unwrap());
    file.write_all(&bytes).unwrap();
    let buffer = packed_buffer(size);
    let weights = placed(tensor(Format::Q4_0, [4096, 256, 1, 1]), &buffer, 0);
    // SAFETY: nothing else has the file.
    let (shared, mut private) = unsafe {
        (MmapOptions::new().map(&file).unwrap(), MmapOptions::new().map_copy(&file).unwrap())
    };

    set(&weights, &shared, 0);
    assert_eq!(resident_share(shared.as_ptr(), size), 0.0);
    assert!(*shared == bytes);

    private.fill(7);
    let private = private.make_read_only().unwrap();
    set(&weights, &private, 0);
    assert!(private.iter().all(|&byte| byte == 7));
}
