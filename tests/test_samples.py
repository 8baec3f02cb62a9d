import json
import os
import threading
import time

import pytest
from prometheus_client import REGISTRY

from gate import samples
from gate.config import Samples
from gate.samples import SampleStore
from gate.telemetry.record import Attempt, Loop, Record

LOOP = Loop("repeat", "answer", 0, at=900, onset=20, period=10)
RECORD = Record("chat", "shadow", "abc", model="m", attempts=[Attempt("first", 0, ended="capped", loop=LOOP)])


def save(settings, *texts):
    store = SampleStore()
    for text in texts:
        store.save(settings, RECORD, LOOP, text, 7)
    store.close(10)


def saved(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("loop-*"))]


def dropped():
    return REGISTRY.get_sample_value("loop_gate_samples_dropped_total")


def test_without_a_folder_nothing_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Samples(), "text")

    assert list(tmp_path.iterdir()) == []


def test_a_sample_is_a_private_versioned_row(tmp_path):
    folder = tmp_path / "new"
    save(Samples(str(folder)), "again " * 9)

    [sample] = saved(folder)
    expected = {"loop_gate_sample": 1, "channel": "answer", "ended": "capped", "skipped_chars": 7}
    assert sample.items() >= (expected | {"text": "again " * 9}).items()
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_the_oldest_samples_make_room(tmp_path):
    save(Samples(str(tmp_path), max_megabytes=0.01), *(letter * 4000 for letter in "abcd"))

    assert [sample["text"][0] for sample in saved(tmp_path)] == ["c", "d"]


def test_the_number_of_files_is_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MAX_FILES", 3)
    save(Samples(str(tmp_path)), *"abcde")

    assert [sample["text"] for sample in saved(tmp_path)] == ["c", "d", "e"]


def test_a_sample_larger_than_the_cap_is_dropped_and_evicts_nothing(tmp_path):
    before = dropped()
    save(Samples(str(tmp_path), max_megabytes=0.001), "small", "x" * 2000)

    assert [sample["text"] for sample in saved(tmp_path)] == ["small"]
    assert dropped() == before + 1


def test_old_samples_expire_and_other_files_stay(tmp_path):
    settings = Samples(str(tmp_path), max_days=1)
    save(settings, "old")
    (tmp_path / "notes.jsonl").write_text("mine")
    for path in tmp_path.iterdir():
        os.utime(path, (0, time.time() - 2 * 86_400))

    store = SampleStore()
    store.tidy(settings)
    store.close(10)

    assert [path.name for path in tmp_path.iterdir()] == ["notes.jsonl"]


@pytest.mark.parametrize("folder", ["file/below", "nul\0byte"])
def test_an_unusable_folder_is_counted_and_later_samples_are_saved(tmp_path, folder):
    (tmp_path / "file").touch()
    before, store = dropped(), SampleStore()
    store.save(Samples(str(tmp_path / folder)), RECORD, LOOP, "lost", 0)
    store.save(Samples(str(tmp_path)), RECORD, LOOP, "kept", 0)
    store.close(10)

    assert dropped() == before + 1
    assert [sample["text"] for sample in saved(tmp_path)] == ["kept"]


def test_a_write_that_runs_out_of_room_leaves_no_file(tmp_path):
    resource = pytest.importorskip("resource")
    before, limits = dropped(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        save(Samples(str(tmp_path)), "x" * 5000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert list(tmp_path.iterdir()) == []
    assert dropped() == before + 1


def test_a_stalled_disk_drops_samples_and_holds_no_caller(tmp_path, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr(samples, "_tidy", lambda *_, **__: disk.wait())
    before, store = dropped(), SampleStore()
    for _ in range(100):
        store.save(Samples(str(tmp_path)), RECORD, LOOP, "text", 0)
    disk.set()
    store.close(10)

    assert len(saved(tmp_path)) <= samples.MAX_QUEUED + 1
    assert dropped() - before == 100 - len(saved(tmp_path))
