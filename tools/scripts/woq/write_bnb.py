"""Fixtures from bitsandbytes, as transformers saves them. make_woq_fixtures.py runs this."""

import fixture
import torch
from bitsandbytes.functional import QuantState, dequantize_4bit
from bitsandbytes.nn import Linear4bit
from transformers import BitsAndBytesConfig

# The default, which transformers has no setting for.
BLOCK = 64


def write(case: str, n: int, k: int, kind: str, nested: bool = False) -> None:
    layer = Linear4bit(k, n, bias=False, compress_statistics=nested, quant_type=kind)
    layer.weight.data = fixture.weights(case, n, k, BLOCK).bfloat16()
    # Moving the layer to a device is what quantizes it.
    stored = layer.to("cpu").state_dict()

    state = QuantState.from_dict({s: t for s, t in stored.items() if s != "weight"}, "cpu")
    assert state.blocksize == BLOCK
    state.dtype = torch.float32
    fixture.save(case, stored, dequantize_4bit(stored["weight"], state))
    config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=kind,
        bnb_4bit_use_double_quant=nested,
        bnb_4bit_compute_dtype=torch.bfloat16,
    )
    fixture.save_config(case, config.to_dict())


def main() -> None:
    write("bnb-nf4", 19, 128, "nf4")
    write("bnb-nf4-straddling", 19, 96, "nf4")
    # 258 blocks, so that their maxima fill more than one nested block of 256.
    write("bnb-nf4-nested", 129, 128, "nf4", nested=True)
    write("bnb-fp4", 19, 128, "fp4")


if __name__ == "__main__":
    main()
