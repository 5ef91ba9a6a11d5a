"""Write quant/formats/codebooks.rs from the tables in PyPI's `gguf`."""

from pathlib import Path

import numpy as np
from gguf import quants

PATH = Path(__file__).resolve().parents[2] / "quant" / "formats" / "codebooks.rs"
HEAD = """\
//! The codebooks of ggml's IQ formats. `tools/scripts/make_codebooks.py` writes this file from the
//! tables in llama.cpp's Python package `gguf` (MIT licence, the ggml authors).
//!
//! An entry's four or eight weights share its 16 bits evenly, the first lowest. Each is the rank of
//! its value among those that the codebook has.
"""


def table(name: str) -> str:
    kind = getattr(quants, name)
    kind.init_grid()
    grid = kind.grid[0, 0]
    ranks = np.searchsorted(np.unique(grid), grid)
    entries = (ranks << np.arange(0, 16, 16 // grid.shape[1])).sum(axis=1)
    rows = (" ".join(f"{entry:#06x}," for entry in row) for row in entries.reshape(-1, 16))
    body = "".join(f"    {row}\n" for row in rows)
    return f"\n#[rustfmt::skip]\npub(super) const {name}: [u16; {len(entries)}] = [\n{body}];\n"


if __name__ == "__main__":
    names = ("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
    PATH.write_text(HEAD + "".join(map(table, names)))
