"""Runs a network over many images, with their decoding overlapped and the results in order."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import length_hint
from typing import Generic, TypeVar

from darknet_py.errors import DarknetError
from darknet_py.infer.backends.engine import Engine
from darknet_py.media.images import DecodedImage, Pixels
from darknet_py.processes.threads import prefetched_map

Item = TypeVar("Item")
Result = TypeVar("Result")

# An item with its image, or with the reason why that cannot be read.
Loaded = tuple[Item, DecodedImage | DarknetError]

_BYTES_AHEAD = 2**30  # of the decoded images that are held at a time
# More than one, so that a request is waiting whenever a stream comes free.
_THREADS_A_STREAM = 1.5
# With fewer, too many streams would stand idle while the last images finish.
_LEAST_IMAGES_A_STREAM = 4


@dataclass(frozen=True)
class Processed(Generic[Result]):
    """An image as it was read, and what the network made of it."""

    image: DecodedImage
    result: Result
    seconds: float  # from its pixels to its result, during which other images may have run too


def run_in_order(
    engine: Engine,
    items: Iterable[Item],
    read: Callable[[Item], DecodedImage],
    run: Callable[[list[Pixels]], Sequence[Result]],
    ahead: bool = True,
    item_bytes: Callable[[Item], int] = lambda _: 0,
) -> Generator[tuple[Item, Processed[Result] | DarknetError], None, None]:
    """Yields each item with its result, or with the error that `read` raised for it.

    `run` gives a result for each image of a batch, by way of `engine`. Where that has several
    streams, each of several threads takes an image all the way from `read` to its result. With one
    stream, a short list or huge images, threads only read, and `run` is called here, in order.
    Without `ahead` there are no threads, and an item is taken only when its result is asked for.
    `item_bytes` is for items that hold much memory themselves, such as a video's frames.
    """
    largest = 0  # the bytes of the largest image so far

    def load(item: Item) -> Loaded[Item]:
        nonlocal largest
        try:
            image = read(item)
        except DarknetError as error:
            return item, error
        largest = max(largest, image.pixels.nbytes + item_bytes(item))
        return item, image

    def has_room(held: int) -> bool:
        """For one more image. There is always room for two, so that reading overlaps the rest."""
        return held < 2 or (held + 1) * largest <= _BYTES_AHEAD

    if not ahead:
        engine.prepare()  # or the first frame or name would wait for it
        for item in items:
            yield from _processed(engine, run, [load(item)])
        return

    streams, least = engine.streams, _LEAST_IMAGES_A_STREAM * engine.streams
    is_long = length_hint(items, least) >= least
    remaining = iter(items)
    first = [load(item) for item in islice(remaining, 1)]  # now, to learn the images' size
    loads: Iterator[Callable[[], Loaded[Item]]] = chain(
        [first.pop] if first else [], (partial(load, item) for item in remaining)
    )
    if streams > 1 and is_long and streams * largest <= _BYTES_AHEAD:
        threads = math.ceil(_THREADS_A_STREAM * streams)
        yield from prefetched_map(
            lambda call: _processed(engine, run, [call()])[0], loads, threads, has_room
        )
        return
    readers = max(streams, engine.batch_size)
    with closing(prefetched_map(lambda call: call(), loads, readers, has_room)) as loaded:
        for batch in _batches(loaded, engine.batch_size):
            yield from _processed(engine, run, batch)


def _processed(
    engine: Engine,
    run: Callable[[list[Pixels]], Sequence[Result]],
    batch: list[Loaded[Item]],
) -> list[tuple[Item, Processed[Result] | DarknetError]]:
    readable = [image.pixels for _, image in batch if isinstance(image, DecodedImage)]
    if readable:
        engine.prepare()
    started = time.perf_counter()
    results = iter(run(readable) if readable else ())
    seconds = (time.perf_counter() - started) / max(1, len(readable))
    return [
        (
            item,
            Processed(image, next(results), seconds) if isinstance(image, DecodedImage) else image,
        )
        for item, image in batch
    ]


def _batches(items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    """If `items` raises, as a damaged video does, the batch that was begun comes first."""
    batch: list[Item] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        yield batch
        raise
    yield batch
