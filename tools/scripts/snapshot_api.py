"""Compare the public Rust API with its snapshot, or with --update renew that.

It reads rustdoc's pages, since only a nightly toolchain writes JSON.
"""

import argparse
import difflib
import html
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SNAPSHOT = ROOT / "tests" / "api.txt"
CRATES = ("qgemm", "qgemm_candle", "qgemm_models")
DOCUMENT = "cargo doc --locked --workspace --no-deps --features qgemm/tracing"

# These are half's.
FOREIGN = ("struct.f16.html", "struct.bf16.html")

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADING = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
TOGGLE = re.compile(r"<summary.*?</summary>", re.DOTALL)
# Each toolchain has auto traits of its own.
SHARING = re.compile(r" !?(Send|Sync) for ")


def text(markup: str) -> str:
    plain = re.sub(r"<[^>]*>", "", TOGGLE.sub("", markup).replace("<div", " <div"))
    return " ".join(html.unescape(plain).split())


def describe(page: str) -> Iterator[str]:
    """An item's declaration, its own methods, and the traits that it has."""
    page = page.partition('id="blanket-implementations"')[0]
    page, _, automatic = page.partition('id="synthetic-implementations"')
    own, _, traits = page.partition('id="trait-implementations"')
    yield from map(text, DECLARATION.findall(own))
    yield from (text(heading) for _, heading in HEADING.findall(own))
    yield from sorted(text(heading) for level, heading in HEADING.findall(traits) if level == "3")
    yield from filter(SHARING.search, (text(heading) for _, heading in HEADING.findall(automatic)))


def lines() -> Iterator[str]:
    subprocess.run(DOCUMENT.split(), cwd=ROOT, check=True)
    metadata = ("cargo", "metadata", "--no-deps", "--format-version", "1")
    target = Path(json.loads(subprocess.check_output(metadata, cwd=ROOT))["target_directory"])
    for crate in CRATES:
        folder = target / "doc" / crate
        index = (folder / "all.html").read_text(encoding="utf-8")
        for link, name in sorted(re.findall(r'<li><a href="([^"#]+)">([\w:]+)</a>', index)):
            if link not in FOREIGN:
                yield f"{crate}::{name}\n"
                page = (folder / link).read_text(encoding="utf-8")
                yield from (f"    {line}\n" for line in describe(page))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="write the snapshot")
    wants_update, now = parser.parse_args().update, list(lines())
    if wants_update:
        SNAPSHOT.write_text("".join(now), encoding="utf-8")
    before = SNAPSHOT.read_text(encoding="utf-8").splitlines(keepends=True)
    if changes := "".join(difflib.unified_diff(before, now, "snapshot", "now")):
        sys.exit(f"{changes}\nThe API has changed. Run with --update, and see to CHANGELOG.md.")


if __name__ == "__main__":
    main()
