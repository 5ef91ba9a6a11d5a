//! Matrices of floats, under the names and in the orders that models give them.

use qgemm_models::Model;
use serde_json::Value;

use crate::checkpoint::{Array, Checkpoint};
use crate::weights_of;

fn counting(shape: &[usize]) -> Array {
    Array::floats("F16", shape, |at| at as f32)
}

#[test]
fn gpt2s_layers_are_turned_and_their_namesakes_are_not() {
    for (bias, square, wide) in
        [(3, [0, 2, 1, 3], [0, 3, 1, 4, 2, 5]), (2, [0, 1, 2, 3], [0, 1, 2, 3, 4, 5])]
    {
        let folder = (Checkpoint::new(Value::Null).and("h.0.c_proj.weight", counting(&[2, 2])))
            .and("h.0.c_fc.weight", counting(&[2, 3]))
            .and("h.0.c_fc.bias", counting(&[bias]))
            .and("wte.weight", counting(&[2, 2]))
            .write();
        let model = Model::open(folder.path("")).unwrap();
        let read = |name| weights_of(&model.layer(name).unwrap()).unwrap();
        assert_eq!(read("h.0.c_proj"), square.map(|value: u8| f32::from(value)));
        assert_eq!(read("h.0.c_fc"), wide.map(|value: u8| f32::from(value)));
        assert_eq!(model.layer("h.0.c_fc").unwrap().weights().unwrap().n(), bias);
        assert_eq!(read("wte"), [0.0, 1.0, 2.0, 3.0]);
    }
}

#[test]
fn a_module_may_have_several_matrices() {
    let folder = (Checkpoint::new(Value::Null).and("gate.weight", counting(&[1, 2])))
        .and("gate.weight_1", counting(&[1, 3]))
        .and("attention.in_proj_weight", counting(&[2, 1]))
        .and("attention.in_proj_bias", counting(&[2]))
        .write();
    let model = Model::open(folder.path("")).unwrap();
    let layer = |name| model.layer(name).unwrap();
    assert_eq!(weights_of(&layer("gate")).unwrap(), [0.0, 1.0]);
    assert_eq!(weights_of(&layer("gate.weight_1")).unwrap(), [0.0, 1.0, 2.0]);
    assert_eq!(layer("attention.in_proj_weight").bias().unwrap().unwrap(), [0.0, 1.0]);
}
