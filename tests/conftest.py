from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the third-party data in ../shared/data, which is not part of the repository")
    return folder


@pytest.fixture
def drawn_points(monkeypatch):
    """For the figure that was saved last, each panel's markers and line corners, as (x, y)."""
    from matplotlib.figure import Figure

    panels, save = [], Figure.savefig

    def noting(figure, *arguments, **options):
        panels[:] = [
            [tuple(point) for line in axes.lines for point in line.get_xydata().tolist()]
            for axes in figure.axes
        ]
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", noting)
    return panels
