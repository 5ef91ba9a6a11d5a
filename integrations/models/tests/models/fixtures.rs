//! Checkpoints that other tools wrote (`tools/scripts/make_woq_fixtures.py`).

use std::path::Path;

use qgemm::Shard;
use qgemm_models::Model;

use crate::weights_of;

#[test]
fn every_tools_checkpoint_gives_its_own_weights() {
    let folders = Path::new("../../tests/fixtures/woq").read_dir().unwrap();
    let folders = folders.map(|entry| entry.unwrap().path());
    let cases: Vec<_> = folders.filter(|path| path.join("config.json").exists()).collect();
    assert!(cases.len() >= 38);
    for case in cases {
        let model = Model::open(&case).unwrap();
        let names: Vec<_> = model.layers().map(|layer| layer.name()).collect();
        assert_eq!(names, ["expected", "layer"], "{case:?}");
        let expected = model.tensor("expected").unwrap().to_f32().unwrap();
        let layer = model.layer("layer").unwrap();
        let count = layer.experts().unwrap_or(1);
        for (index, expected) in expected.chunks(expected.len() / count).enumerate() {
            assert!(weights_of(&layer.expert(index)).unwrap() == expected, "{case:?}[{index}]");
        }
        let layer = layer.expert(0);

        let weights = layer.weights().unwrap();
        let (shard, mut row) =
            (weights.pack_shard(Shard::N(3..5)).unwrap(), vec![0.0; weights.k()]);
        shard.read_row(1, &mut row).unwrap();
        assert_eq!((shard.n(), &row[..]), (2, &expected[4 * row.len()..][..row.len()]), "{case:?}");
    }
}
