"""Small FCS files, workspaces and Gating-ML for the tests."""

from xml.sax.saxutils import quoteattr

import numpy as np

import cytoscale
from cytoscale.fcs import Channel, write_fcs

STANDARD = "http://www.isac-net.org/std/Gating-ML/v2.0"
SPACES = (
    f'xmlns:gating="{STANDARD}/gating" xmlns:transforms="{STANDARD}/transformations" '
    f'xmlns:data-type="{STANDARD}/datatypes"'
)
DETECTORS = ["FL1-A", "FL2-A", "FL3-A"]
NAMES = ["FSC-A", *DETECTORS, "Time"]
SPILL = np.array([[1, 0.2, 0.05], [0.1, 1, 0.3], [0, 0.15, 1]])
OTHER_SPILL = np.array([[1, 0.35, 0], [0.02, 1, 0.1], [0.05, 0.3, 1]])
SCALES = {
    "FSC-A": ("linear", {"minRange": 0, "maxRange": 262144}),
    "FL1-A": ("logicle", {"T": 262144, "W": 1, "M": 4.5, "A": 0}),
    "FL2-A": ("biex", {"length": 256, "maxRange": 262144, "neg": 0, "width": -100, "pos": 4.42}),
    "FL3-A": ("fasinh", {"T": 262144, "M": 4.5, "A": 0.5}),
}


def measured(n, seed=0):
    """Return whole-numbered events with spillover, in the columns of `NAMES`."""
    rng = np.random.default_rng(seed)
    dyes = np.where(rng.random((n, 3)) < 0.4, rng.lognormal(8.5, 0.6, (n, 3)), 0)
    light = dyes @ SPILL + rng.normal(50, 80, (n, 3))
    return np.column_stack([rng.uniform(0, 2e5, n), light, np.arange(n)]).round().astype("f4")


def fcs(path, events, names=NAMES, spill=SPILL, **keywords):
    path.parent.mkdir(exist_ok=True)
    keywords = {f"${key}": value for key, value in keywords.items()}
    if spill is not None:
        keywords["$SPILLOVER"] = ",".join(map(str, [3, *names[1:4], *spill.ravel()]))
    # The writer turns NaN into 0, so another number keeps its place.
    events = np.nan_to_num(events, nan=-1234.567)
    write_fcs(path, [events], len(events), [Channel(n, "", 262144) for n in names], keywords)
    stand_in, nan = (np.array(value, "<f4").tobytes() for value in (-1234.567, np.nan))
    path.write_bytes(path.read_bytes().replace(stand_in, nan))
    return path


def cohort_of(folder, samples, **keywords):
    for name, events in samples.items():
        fcs(folder / "data" / f"{name}.fcs", events, **keywords)
    return cytoscale.ingest(folder / "data", folder / "store.zarr")


def members(cohort, gate, sample, name=None):
    inside = cohort.in_gate(gate, name).sel(sample=sample).to_numpy()
    n_cells = cohort.samples.loc[sample, "n_cells"]
    assert not inside[n_cells:].any()
    return inside[:n_cells]


def dimension(channel, low=None, high=None, extra=""):
    ends = [f'gating:{k}="{v}"' for k, v in (("min", low), ("max", high)) if v is not None]
    return (
        f"<gating:dimension {' '.join(ends)} {extra}>"
        f'<data-type:fcs-dimension data-type:name="{channel}"/></gating:dimension>'
    )


def vertices(points):
    coordinate = '<gating:coordinate data-type:value="{}"/>'.format
    return "".join(
        f"<gating:vertex>{coordinate(x)}{coordinate(y)}</gating:vertex>" for x, y in points
    )


def box(*bounds, inside=1, tag="RectangleGate"):
    dimensions = "".join(dimension(*each) for each in bounds)
    return f'<gating:{tag} eventsInside="{inside}">{dimensions}</gating:{tag}>'


def polygon(x, y, points):
    content = dimension(x) + dimension(y) + vertices(points)
    return f"<gating:PolygonGate>{content}</gating:PolygonGate>"


def ellipse(x, y, centre=(150, 120)):
    """With half-axes of 50 and 30, in a plot of 256 by 256."""
    foci = np.add(centre, [(-40, 0), (40, 0)])
    edge = np.add(centre, [(-50, 0), (50, 0), (0, -30), (0, 30)])
    return (
        f"<gating:EllipsoidGate>{dimension(x)}{dimension(y)}<gating:foci>{vertices(foci)}"
        f"</gating:foci><gating:edge>{vertices(edge)}</gating:edge></gating:EllipsoidGate>"
    )


def _node(tag, name, content, children, count=-1):
    below = f"<Subpopulations>{''.join(children)}</Subpopulations>"
    return f'<{tag} name={quoteattr(name)} owningGroup="" count="{count}">{content}{below}</{tag}>'


def population(name, region, *children, count=-1):
    return _node("Population", name, f"<Gate>{region}</Gate>", children, count)


def boolean(tag, name, refs, *children):
    listed = "".join(f"<Dependent name={quoteattr(ref)}/>" for ref in refs)
    return _node(tag, name, f"<Dependents>{listed}</Dependents>", children)


def _spillover(matrix):
    names = "".join(f'<data-type:parameter data-type:name="{name}"/>' for name in DETECTORS)
    rows = "".join(
        "<transforms:spillover>"
        + "".join(
            f'<transforms:coefficient data-type:parameter="{name}" transforms:value="{value}"/>'
            for name, value in zip(DETECTORS, row, strict=True)
        )
        + "</transforms:spillover>"
        for row in matrix
    )
    return (
        '<transforms:spilloverMatrix name="mine" prefix="Comp-" suffix="">'
        f"<data-type:parameters>{names}</data-type:parameters>{rows}</transforms:spilloverMatrix>"
    )


def _spaced(key):
    return key if key == "gain" else f"transforms:{key}"


def sample(name, count, *gates, matrix=None, scales=SCALES, uri="", **keywords):
    listed = "".join(
        f"<transforms:{kind} "
        + " ".join(f'{_spaced(key)}="{value}"' for key, value in numbers.items())
        + f'><data-type:parameter data-type:name="{channel}"/></transforms:{kind}>'
        for channel, (kind, numbers) in scales.items()
    )
    words = "".join(f'<Keyword name="${key}" value="{value}"/>' for key, value in keywords.items())
    return (
        f'<Sample><DataSet uri="file:/C:/{uri or name}"/>'
        f"{'' if matrix is None else _spillover(matrix)}"
        f"<Transformations>{listed}</Transformations><Keywords>{words}</Keywords>"
        f'<SampleNode name="{name}" count="{count}" sampleID="{name}">'
        f"<Subpopulations>{''.join(gates)}</Subpopulations></SampleNode></Sample>"
    )


def workspace(path, *samples):
    content = f"<Groups/><SampleList>{''.join(samples)}</SampleList>"
    path.write_text(f'<Workspace flowJoVersion="10.8.1" {SPACES}>{content}</Workspace>', "utf-8")
    return path


def transformation(key, kind, extra="", **numbers):
    stated = " ".join(f'transforms:{name}="{value}"' for name, value in numbers.items())
    return (
        f'<transforms:transformation transforms:id="{key}" {extra}>'
        f"<transforms:{kind} {stated}/></transforms:transformation>"
    )


def standard_axis(channel, low=None, high=None, scale="", matrix="uncompensated"):
    extra = f'gating:compensation-ref="{matrix}"'
    if scale:
        extra += f' gating:transformation-ref="{scale}"'
    return dimension(channel, low, high, extra)


def standard_gate(kind, key, *content, parent=""):
    above = parent and f'gating:parent_id="{parent}"'
    return f'<gating:{kind} gating:id="{key}" {above}>{"".join(content)}</gating:{kind}>'


def operation(form, *refs):
    """A reference that starts with ! is a complement."""
    listed = "".join(
        f'<gating:gateReference gating:ref="{ref.lstrip("!")}" '
        f'gating:use-as-complement="{str(ref.startswith("!")).lower()}"/>'
        for ref in refs
    )
    return f"<gating:{form}>{listed}</gating:{form}>"


def split(key, channel, cut, scale):
    """The content of a quadrant gate with two parts, KEY_low and KEY_high."""
    sides = "".join(
        f'<gating:Quadrant gating:id="{key}_{side}"><gating:position '
        f'gating:divider_ref="{key}_cut" gating:location="{location}"/></gating:Quadrant>'
        for side, location in (("low", cut - 1), ("high", cut + 1))
    )
    return (
        f'<gating:divider gating:id="{key}_cut" gating:compensation-ref="uncompensated" '
        f'gating:transformation-ref="{scale}"><data-type:fcs-dimension data-type:name="{channel}"/>'
        f"<gating:value>{cut}</gating:value></gating:divider>{sides}"
    )


def spectrum(matrix, dyes=("FITC", "PE", "APC"), extra=""):
    def listed(names):
        return "".join(f'<data-type:fcs-dimension data-type:name="{name}"/>' for name in names)

    rows = "".join(
        "<transforms:spectrum>"
        + "".join(f'<transforms:coefficient transforms:value="{value}"/>' for value in row)
        + "</transforms:spectrum>"
        for row in matrix
    )
    return (
        f'<transforms:spectrumMatrix transforms:id="M" {extra}>'
        f"<transforms:fluorochromes>{listed(dyes)}</transforms:fluorochromes>"
        f"<transforms:detectors>{listed(DETECTORS)}</transforms:detectors>"
        f"{rows}</transforms:spectrumMatrix>"
    )


def gating_ml(path, *elements):
    path.write_text(f"<gating:Gating-ML {SPACES}>{''.join(elements)}</gating:Gating-ML>")
    return path
