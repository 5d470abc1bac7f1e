"""Label cells by FlowSOM's nodes. Run by the peers' Python: CELLS.npy NODES LABELS.npy."""

import math
import sys

import numpy as np
from flowsom.models import SOMEstimator

cells, nodes = np.load(sys.argv[1]).astype(float), int(sys.argv[2])
width = round(math.sqrt(nodes))
model = SOMEstimator(xdim=width, ydim=math.ceil(nodes / width), seed=0).fit(cells)
np.save(sys.argv[3], np.asarray(model.predict(cells), int))
