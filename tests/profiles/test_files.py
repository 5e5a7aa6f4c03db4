import json

import pytest

from simkit.calibration.samples import Host, Sample, SampleLog, read_samples, write_samples
from simkit.core.errors import InputError
from simkit.cost_models.profile import Profile


def test_samples_of_every_kind_come_back_as_written(toy, tmp_path):
    write_samples(tmp_path / "s.jsonl", toy.samples())
    assert read_samples(tmp_path / "s.jsonl") == toy.samples()


def test_a_log_resumes_after_a_torn_line(toy, tmp_path):
    path, header = tmp_path / "s.jsonl", toy.samples().header
    with SampleLog(path, header) as log:
        for seqs in (1, 2, 3):
            log.add(Sample(Host(seqs), None if seqs == 2 else 0.5))
    path.write_bytes(path.read_bytes()[:-20])
    with SampleLog(path, header) as log:
        assert [sample.kernel for sample in read_samples(path).samples] == [Host(1), Host(2)]
        log.add(Sample(Host(3), 0.25))
    assert read_samples(path).timed(Host) == [(Host(1), 0.5), (Host(3), 0.25)]


def test_a_log_of_another_device_is_left_alone(toy, tmp_path):
    path = tmp_path / "s.jsonl"
    write_samples(path, toy.samples())
    before = path.read_bytes()
    with pytest.raises(InputError, match="from device Toy, not Other"):
        SampleLog(path, toy.samples().header.model_copy(update={"device": "Other"}))
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', ":1: .*Upgrade simkit"),
        ('"m": 1,', '"m": -1,', ":2: shape.m"),
        ('"m": 1,', '"rows": 1,', ":2: shape.rows: unknown key"),
        ('"m": 1,', '"m": 1', ":2: this is not one JSON object"),
        ('"matmul"', '"matmull"', "Did you mean 'matmul'"),
        ('"bf16"', '"bf17"', ":2: .*data type"),
    ],
)
def test_damaged_samples_are_refused_by_line(toy, tmp_path, old, new, message):
    path = tmp_path / "s.jsonl"
    write_samples(path, toy.samples())
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_samples(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_comes_back_as_saved(toy_profile, toy_path, encoding):
    toy_path.write_bytes(toy_path.read_text().replace("\n", "\r\n").encode(encoding))
    assert Profile.load(toy_path) == toy_profile


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", 2, "version 2, newer .* Upgrade simkit"),
        ("format", "other", "not a simkit profile"),
        ("kernels.matmul", {}, "damaged at kernels.matmul"),
        ("kernels.sampler", {"x": [1, 2], "y": [2, 1]}, "kernels.sampler: .*never fall"),
        ("kernels.sampler", {"x": [1, 2], "y": [1]}, "x has 2 values and y has 1"),
        ("kernels.sampler.y", [float("nan")], "damaged at kernels.sampler.y"),
        ("kernels.prefill.bf16.call_s", -1, "damaged at kernels.prefill.bf16.call_s"),
        ("origin.memory_bytes", "lots", "damaged at origin.memory_bytes"),
    ],
)
def test_a_damaged_or_newer_profile_is_named(toy_path, key, value, message):
    record = part = json.loads(toy_path.read_text())
    *parents, last = key.split(".")
    for parent in parents:
        part = part[parent]
    part[last] = value
    toy_path.write_text(json.dumps(record))
    with pytest.raises(InputError, match=f"toy.json: .*{message}"):
        Profile.load(toy_path)


def test_a_cut_profile_and_a_file_of_samples_are_told_apart(toy, toy_path):
    toy_path.write_text(toy_path.read_text()[:900])
    with pytest.raises(InputError, match=r"toy.json:\d+: this is not a whole JSON profile"):
        Profile.load(toy_path)
    write_samples(toy_path, toy.samples())
    with pytest.raises(InputError, match="file of samples"):
        Profile.load(toy_path)


def test_a_slip_in_an_edited_profile_is_named(toy_path):
    toy_path.write_text(toy_path.read_text().replace("{\n", "{\n // mine\n", 1))
    with pytest.raises(InputError, match=r"toy.json:2: .* JSON allows no comments"):
        Profile.load(toy_path)
