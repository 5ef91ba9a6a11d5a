"""Save a model from Hugging Face as sharded compressed-tensors. make_checkpoint.py runs this."""

import sys

import calibrate
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    name, output = sys.argv[1:]
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    # SmolLM2 has K = 576, which the usual group of 128 does not divide.
    compressor = calibrate.compress(model, {"num_bits": 4, "strategy": "group", "group_size": 64})
    model.save_pretrained(output, max_shard_size="40MB")
    compressor.update_config(output)
    AutoTokenizer.from_pretrained(name).save_pretrained(output)


if __name__ == "__main__":
    main()
