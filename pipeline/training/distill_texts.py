"""The texts that a student learns from: a corpus, streamed by Ray Data, and splices of it and of the training texts."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...models.errors import InputError
from ...models.ragged import bounds_of, row_at
from ...models.splicing import splice
from ...models.texts import Texts, pc, screen
from .. import storage
from ..extraction.reading import Columns, Reader, survey
from ..extraction.sources import Source, list_sources

SHUFFLED_CHARS = 16_000_000  # a worker draws its corpus texts from a buffer of so many

_FILES, _STRETCHES, _TASKS = 64, 256, 16  # enough of each to spread a sample over a large corpus
_STRETCH_BYTES, _ROW_BYTES = 256 << 10, 24
_LONGEST = 50_000  # characters of one text
_REMEMBERED_CHUNKS = 32
_SPLICED = 0.25  # the least share of a chunk, where there are training texts to splice


class Stretch(NamedTuple):
    source: Source
    start: int
    stop: int | None


class Unlabelled:
    """Random stretches of rows from all over a corpus, with about `wanted` bytes of text, or all that it has."""

    def __init__(self, root: str, columns: Columns, wanted: int, withheld: Sequence[str], seed: int) -> None:
        self.root, self.columns, self.withheld = root, columns, pa.array(withheld, pa.large_string())
        sources, random = list_sources(storage.absolute(root))[0], np.random.default_rng(seed)
        if any(source.is_parquet for source in sources):
            sources = [source for source in sources if not source.may_be_note]
        sources = [sources[index] for index in random.permutation(len(sources))]
        sources = sources[: max(_FILES, int(np.searchsorted(bounds_of(np.array([s.size for s in sources])), wanted)))]
        shapes = storage.each(partial(survey, columns=columns), sources)
        rows, sizes = np.array([np.sum([(0, 0), *shape.blocks], axis=0) for shape in shapes]).T
        sizes = np.maximum(sizes, rows * _ROW_BYTES)  # a dictionary makes rows look far smaller than they are
        counts = np.minimum(-(-sizes // max(_STRETCH_BYTES, wanted // _STRETCHES)), rows)
        bounds = bounds_of(counts)
        picks = random.choice(bounds[-1], min(bounds[-1], wanted * bounds[-1] // max(sizes.sum(), 1) + 1), False)
        self.stretches = []
        for pick, file in zip(picks.tolist(), row_at(bounds, picks).tolist(), strict=True):
            place, count, total = pick - int(bounds[file]), int(counts[file]), int(rows[file])
            stop = (place + 1) * total // count if place + 1 < count else None
            self.stretches.append(Stretch(sources[file], place * total // count, stop))

    def sample(self, chars: int) -> pa.Array:
        """The first texts of several stretches."""
        found, share = [], chars // min(_TASKS, len(self.stretches) or 1)
        for stretch in self.stretches:
            strings = next(self.read([stretch]), pa.array([], pa.large_string()))
            found.append(strings[: max(1, len(strings) * share // max(_chars(strings), 1))])
            if sum(map(_chars, found)) >= chars or len(found) >= _STRETCHES:
                break
        if not any(map(len, found)):
            raise InputError(f"{self.root}: no text in the column {self.columns.text!r} that the dev set does not have")
        return pa.concat_arrays(found)

    def read(self, stretches: Sequence[Stretch]) -> Iterator[pa.Array]:
        reader = Reader(self.columns)
        for stretch in sorted(stretches, key=lambda stretch: stretch[:2]):
            for batch in reader.rows(*stretch):
                if len(strings := usable(batch[self.columns.text], self.withheld)):
                    yield strings

    def dataset(self) -> Any:
        """A Ray Dataset with the column `text`. Each task has stretches from everywhere, so any prefix is a sample."""
        import ray.data

        tasks = min(_TASKS, len(self.stretches))

        def read(batch: pa.Table) -> Iterator[pa.Table]:
            for task in batch["id"].to_pylist():
                yield from (pa.table({"text": strings}) for strings in self.read(self.stretches[task::tasks]))

        return ray.data.range(tasks, override_num_blocks=tasks).map_batches(read, batch_size=1, batch_format="pyarrow")


def usable(texts: Any, withheld: pa.Array) -> pa.Array:
    strings = screen(texts).strings
    strings = strings.filter(pc.and_(pc.not_equal(strings, ""), pc.invert(pc.is_in(strings, withheld))))
    return pc.utf8_slice_codeunits(strings, 0, _LONGEST)


def _chars(strings: pa.Array) -> int:
    return pc.sum(pc.utf8_length(strings)).as_py() or 0


def drawn(strings: pa.Array, chars: int, random: np.random.Generator) -> pa.Array:
    """Some of the texts, in random order, cut off at about so many characters."""
    order = random.permutation(len(strings))
    count = np.searchsorted(bounds_of(pc.utf8_length(strings).to_numpy()[order]), chars)
    return pc.utf8_slice_codeunits(strings.take(order[:count]), 0, chars)


def chunks(
    stream: Iterator[pa.Array], own: pa.Array, sample: pa.Array, chars: int, random: np.random.Generator
) -> Iterator[Texts]:
    """Endless chunks of about so many characters. `own` are training texts, and `sample` is of the stream.

    Each corpus text is read once. When none is left, all are splices, of the latest that were read and of `own`.
    """
    latest = deque([sample], _REMEMBERED_CHUNKS)
    for fresh in stream:
        latest.append(fresh)
        spliced = [splice(Texts.of(drawn(own, chars, random)), int(chars * _SPLICED), random)] if len(own) else []
        yield Texts.of(pa.concat_arrays([fresh, *(each.strings for each in spliced)]))
    pools = [pool for pool in (pa.concat_arrays(latest), own) if len(pool)]
    while True:
        yield splice(Texts.of(pa.concat_arrays([drawn(pool, chars // 2, random) for pool in pools])), chars, random)
