"""Where the time goes. The first four names are those of `torch.profiler.itt`."""

import os
from typing import Self

from . import _native
from ._native import is_available, mark, range_pop, range_push

__all__ = ["Profile", "is_available", "mark", "range_pop", "range_push"]


class Profile:
    """A context that records the products and the ranges of all threads."""

    _recorder: _native.Recorder
    _recording: _native.Recording | None = None

    def __enter__(self) -> Self:
        self._recorder = _native.Recorder()
        return self

    def __exit__(self, *_: object) -> None:
        self._recording = self._recorder.stop()
        del self._recorder

    def _finished(self) -> _native.Recording:
        if self._recording is None:
            raise RuntimeError("a profile has results only after its `with` block")
        return self._recording

    def summary(self, *, measure_ceilings: bool = False) -> str:
        """Tables by thread and by product. Measuring takes about a second, and 512 MiB."""
        return self._finished().summary(measure_ceilings)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline that Perfetto opens."""
        self._finished().write_trace(path)
