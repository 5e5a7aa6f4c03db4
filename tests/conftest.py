import gc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# With torch and pandas loaded, looking for garbage as often as usual takes a fifteenth of the tests' time.
gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the third-party data in ../shared/data, which is not part of the repository")
    return folder


def _noted(monkeypatch, read):
    """A list that holds what `read` finds in each panel of the figure that was saved last."""
    from matplotlib.figure import Figure

    panels, save = [], Figure.savefig

    def noting(figure, *arguments, **options):
        panels[:] = map(read, figure.axes)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", noting)
    return panels


@pytest.fixture
def drawn_points(monkeypatch):
    """Each panel's markers and line corners, as (x, y)."""
    return _noted(
        monkeypatch, lambda axes: [tuple(xy) for line in axes.lines for xy in line.get_xydata().tolist()]
    )


@pytest.fixture
def drawn_bars(monkeypatch):
    """The lengths of each panel's level bars."""
    return _noted(monkeypatch, lambda axes: [bar.get_width() for bar in axes.patches])
