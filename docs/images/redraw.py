"""Redraws the pictures in this folder from the recipes and the examples: python docs/images/redraw.py"""

import io
from pathlib import Path

from PIL import Image

import simkit
from simkit.experiments.plots.catalog import draw_plot
from simkit.experiments.plots.view import View

FOLDER = Path(__file__).parent
EXAMPLES = FOLDER.parents[1] / "examples"
PICTURES = {
    "compare": {"timeline": "timeline", "overview": "overview"},
    "static-efficiency": {"efficiency-variance": "efficiency-variance"},
    "head-of-line": {"token-gaps": "token-gaps", "latency": "latency"},
    "stragglers": {"causes": "causes", "slowdown": "slowdown"},
    "speculation": {"speculation": "gain"},
    **{name: {name: "sweep-1"} for name in ("tensor-vs-data-parallel", "tensor-vs-pipeline", "kv-offload")},
    EXAMPLES / "vtc.yaml": {"policy-vtc": "service"},
    EXAMPLES / "mlfq.yaml": {"policy-mlfq": "slowdown"},
    EXAMPLES / "shedding.yaml": {"policy-shedding": "sweep-1"},
}
"""By experiment, the plot for each file."""


def main():
    for experiment, plots in PICTURES.items():
        view = View(simkit.run(experiment))
        for stem, name in plots.items():
            image = Image.open(io.BytesIO(draw_plot(name, view, ["png"]).images["png"])).convert("RGB")
            # A palette keeps the files small.
            image.quantize(255, Image.Quantize.MAXCOVERAGE).save(FOLDER / f"{stem}.png", optimize=True)


if __name__ == "__main__":
    main()
