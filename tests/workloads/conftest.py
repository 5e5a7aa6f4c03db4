import json
from itertools import count

import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or a list of JSON records to a new file whose name says nothing of its content."""
    numbers = count()

    def save(content):
        if isinstance(content, list):
            content = "".join(f"{json.dumps(record)}\n" for record in content)
        path = tmp_path / f"trace{next(numbers)}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_chunks(monkeypatch):
    """A few rows per chunk, so that small files cross the boundaries that large ones do."""
    monkeypatch.setattr("simkit.workloads.traces.tables.delimited._CHUNK_CELLS", 8)
    monkeypatch.setattr("simkit.workloads.traces.tables.records._CHUNK_ROWS", 2)
    monkeypatch.setattr("simkit.workloads.traces.tables.parquet._CHUNK_ROWS", 2)
