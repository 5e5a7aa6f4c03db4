"""Redraws the pictures in this folder from the recipes: python docs/images/redraw.py"""

import io
from pathlib import Path

from PIL import Image

import simkit
from simkit.experiments.plots.catalog import draw_plot
from simkit.experiments.plots.view import View

PLOTS_BY_RECIPE = {
    "compare": ["timeline"],
    "static-efficiency": ["efficiency-variance"],
    "head-of-line": ["token-gaps", "latency"],
    "stragglers": ["causes", "slowdown"],
}


def main():
    for recipe, names in PLOTS_BY_RECIPE.items():
        view = View(simkit.run(recipe))
        for name in names:
            image = Image.open(io.BytesIO(draw_plot(name, view, ["png"]).images["png"])).convert("RGB")
            # A palette keeps the files small.
            image.quantize(255, Image.Quantize.MAXCOVERAGE).save(
                Path(__file__).with_name(f"{name}.png"), optimize=True
            )


if __name__ == "__main__":
    main()
