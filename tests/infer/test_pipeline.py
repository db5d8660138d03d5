import threading
from concurrent.futures import CancelledError
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from darknet_py import DarknetError
from darknet_py.cfg.plan import load_plan
from darknet_py.infer import pipeline
from darknet_py.infer.backends import sessions
from darknet_py.infer.backends.engine import Engine
from darknet_py.infer.pipeline import run_in_order
from darknet_py.infer.predictor import Predictor
from darknet_py.infer.runtime import Runtime
from darknet_py.media.images import DecodedImage, decode_source
from darknet_py.processes.threads import in_worker, prefetched_map
from tests.support import BACKEND_NAMES

PATIENCE = 20  # seconds, after which a test that would hang fails


def engine_with(streams=1, batch_size=1):
    engine = Engine(None)
    engine.streams, engine.batch_size = streams, batch_size
    return engine


def read(number):
    if number < 0:
        raise DarknetError("unreadable")
    return DecodedImage(np.full((10, 10, 1), number, np.uint8))


def numbers_in(images):
    return [int(image.max()) for image in images]


def counted(items, taken):
    for item in items:
        taken.append(item)
        yield item


ENGINES = st.sampled_from([(1, 1), (3, 1), (1, 4)]).map(lambda x: engine_with(*x))


@given(st.lists(st.integers(-3, 9), max_size=30), ENGINES, st.booleans())
def test_each_item_gets_its_own_result_in_order_even_if_the_source_then_fails(items, engine, ahead):
    def source():
        yield from items
        raise DarknetError("cut short")

    got = []
    with pytest.raises(DarknetError, match="cut short"):
        for item, outcome in run_in_order(engine, source(), read, numbers_in, ahead):
            got.append((item, None if isinstance(outcome, DarknetError) else outcome.result))
    assert got == [(item, None if item < 0 else item) for item in items]


def test_streams_run_at_the_same_time():
    together = threading.Barrier(3, timeout=PATIENCE)

    def run(images):
        together.wait()
        return numbers_in(images)

    assert len(list(run_in_order(engine_with(3), range(12), read, run))) == 12


@pytest.mark.parametrize(
    ("streams", "length", "room"), [(1, 50, 10**6), (3, 11, 10**6), (3, 50, 250)]
)
def test_one_stream_a_short_list_or_huge_images_run_on_the_callers_thread(
    monkeypatch, streams, length, room
):
    monkeypatch.setattr(pipeline, "_BYTES_AHEAD", room)
    calls = []

    def run(images):
        calls.append((*numbers_in(images), in_worker()))
        return [None]

    list(run_in_order(engine_with(streams), range(length), read, run))
    assert calls == [(number, False) for number in range(length)]


@pytest.mark.parametrize(
    ("ahead", "room", "most"), [(False, 0, 1), (True, 10**6, 11), (True, 400, 4)]
)
def test_only_a_few_items_are_taken_ahead(monkeypatch, ahead, room, most):
    monkeypatch.setattr(pipeline, "_BYTES_AHEAD", room)
    taken = []
    results = run_in_order(engine_with(3), counted(range(50), taken), read, numbers_in, ahead)
    assert max(len(taken) - item for item, _ in results) <= most


def test_closing_stops_a_worker_at_its_next_call_of_the_network():
    session = sessions.SharedSession(bytes, lambda *_, **__: lambda inputs: [inputs])
    started, stopped = threading.Event(), threading.Event()

    def many_tiles(number):
        try:
            for _ in range(number * PATIENCE * 100):
                started.set()
                session(number)
                stopped.wait(0.01)
        except CancelledError:
            stopped.set()

    threads, results = threading.active_count(), prefetched_map(many_tiles, range(9), 2)
    next(results)
    assert started.wait(PATIENCE)
    results.close()
    assert stopped.is_set()
    assert threading.active_count() == threads


def test_a_model_is_compiled_once_for_each_use_that_occurs(monkeypatch):
    monkeypatch.setattr(sessions, "usable_cores", lambda: 4)
    compiled = []
    session = sessions.SharedSession(bytes, lambda _, streams: compiled.append(streams) or str)
    list(prefetched_map(session, range(20), 4))
    assert compiled == [4]
    assert [session(1), session(2), *compiled] == ["1", "2", 4, 1]


def test_the_first_call_of_a_session_runs_alone():
    calls, second_has_begun, overlaps = count(), threading.Event(), []

    def run(inputs):
        if next(calls):
            second_has_begun.set()
        else:
            overlaps.append(second_has_begun.wait(0.2))

    list(prefetched_map(sessions.SharedSession(bytes, lambda *_, **__: run), range(4), 3))
    assert overlaps == [False]


@pytest.mark.parametrize("backend", BACKEND_NAMES)
def test_a_stream_finds_exactly_what_single_calls_find(project, monkeypatch, backend):
    monkeypatch.setattr(sessions, "usable_cores", lambda: 3)
    predictor = Predictor(
        Runtime("cpu", backend=backend).load(load_plan("net.cfg"), "start.weights")
    )
    images = list(np.random.default_rng(0).integers(0, 255, (16, 64, 96, 3), np.uint8))
    results = list(
        run_in_order(predictor.engine, images, DecodedImage, lambda x: predictor(x, 0.25))
    )
    assert any(len(prediction.result.boxes) for _, prediction in results)
    for image, (item, prediction) in zip(images, results, strict=True):
        assert item is image
        np.testing.assert_equal(prediction.result, predictor([image], 0.25)[0])


def test_a_class_filter_and_an_overlap_belong_to_the_predictor(project):
    predictor = Predictor(Runtime("cpu").load(load_plan("net.cfg"), "start.weights"))
    images = [np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8)]

    def counts(**settings):
        return (replace(predictor, **settings)(images, 0.1)[0].scores > 0).sum(axis=0)

    everything = counts()
    assert everything.all()
    assert counts(classes=[1]).tolist() == [n * (i == 1) for i, n in enumerate(everything)]
    assert counts(nms_thresh=0).sum() < everything.sum() < counts(nms_thresh=1).sum()


def test_threads_may_be_given_one_pil_image_that_has_not_read_its_file():
    pixels = np.random.default_rng(0).integers(0, 255, (400, 400, 3), np.uint8)
    Image.fromarray(pixels).save("noise.png")
    with Image.open("noise.png") as image:
        for decoded in prefetched_map(decode_source, [image] * 4, 4):
            assert np.array_equal(decoded.pixels, pixels)
