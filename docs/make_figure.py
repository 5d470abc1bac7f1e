"""Draw the README's figure from a finished demo: python docs/make_figure.py cytoscale-demo"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import cytoscale
from cytoscale import plots

cohort, out = cytoscale.open(Path(sys.argv[1], "study.zarr")), Path(__file__).with_name("demo.png")
figure = Figure((13, 3.1), layout="constrained")
batches, groups, gates = figure.subfigures(1, 3, width_ratios=[4.2, 3.8, 5], wspace=0.03)
plots.batch_distributions(cohort.histograms().sel(marker=["CD3"]), figure=batches)
tests = cohort.result("compare")
strongest = tests["population"][0]
plots.trend(tests, strongest, ax=groups.add_subplot())
plots.gate_sequence(cohort.result("explain"), figure=gates)
figure.savefig(out, dpi=100)
Image.open(out).convert("RGB").quantize().save(out, optimize=True)
