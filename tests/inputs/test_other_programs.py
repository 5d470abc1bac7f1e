"""Files that R, FlowJo, OMIQ and Python tools have been through."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import cytoscale
from cytoscale.errors import InputError
from cytoscale.fcs import Spillover, open_fcs, write_fcs
from cytoscale.inputs import earlier_processing
from cytoscale.inputs.checked_study import read_study
from cytoscale.inputs.matrices import IonSpillover
from cytoscale.inputs.panel import harmonise
from cytoscale.inputs.sources import open_source
from cytoscale.inputs.survey import survey
from tests.fcs.files import put, sheet, stored

FLOW = ("FITC-A=CD3", "PE-A=CD4", "APC-A=CD8", "BV421-A=CD19")
MASS = ("Nd142Di=CD3", "Nd143Di=CD4", "Nd144Di=CD8", "Nd145Di=CD19")
MATRIX = np.array([[1, 0.2, 0.02, 0], [0.03, 1, 0.1, 0], [0, 0.01, 1, 0.08], [0.05, 0, 0, 1]])
ION_MATRIX = np.eye(4) + 0.03 * np.eye(4, k=1) + 0.005 * np.eye(4, k=-1)
SPILL = ",".join(["4", *(channel.partition("=")[0] for channel in FLOW), *map(str, MATRIX.flat)])
INSTRUMENT = {"$CYT": "LSRII", "SPILL": SPILL}
REWRITTEN = INSTRUMENT | {"FCSversion": 3, "transformation": "applied"}


def dyes(seed=0, n=1000):
    """Linear amounts of dye on CD4 and CD8 T cells, B cells and others."""
    random = np.random.default_rng(seed)
    kinds = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]])
    bright = kinds[random.integers(4, size=n)] * random.lognormal(8.5, 0.4, (n, 4))
    return bright + random.normal(0, 50, (n, 4))


def flowcore(top, channels=range(1, 5)):
    """The keywords that flowCore's `transform` leaves."""
    tops = {f"flowCore_$P{n}Rmax": top if n in channels else 262143 for n in range(1, 5)}
    return REWRITTEN | tops | {"transformation": "custom"}


def read(folder, panel=None):
    """Return whether each sample is to be compensated, each marker's transform, and the notes."""
    study = read_study(folder)
    found = harmonise(
        {sample: source.channels for sample, source in study.sources.items()},
        panel,
        None,
        {sample: source.keywords for sample, source in study.sources.items()},
    )
    compensated = [spillover is not None for spillover in study.spillovers.values()]
    transforms = list(found.table.query("modelled")["transform"])
    return compensated, transforms, "\n".join([*study.notes, *found.notes])


@pytest.mark.parametrize(
    ("channels", "keywords", "values"),
    [
        (FLOW, flowcore(8.2), np.arcsinh(dyes() / 150)),
        (FLOW, flowcore(8.2), np.arcsinh(dyes(n=3) / 150)),
        (FLOW, flowcore(4096), 800 + 400 * np.arcsinh(dyes(n=50) / 150)),
        (FLOW, REWRITTEN, np.arcsinh(dyes() / 150)),  # by assigning to exprs()
        (FLOW, REWRITTEN, np.arcsinh(np.random.default_rng(0).normal(0, 0.3, (500, 4)))),
        (FLOW, {"SPILL": SPILL}, np.arcsinh(dyes() / 150) / 8.2),  # by a Python script
        (FLOW, INSTRUMENT, np.arcsinh(dyes() / 150)),  # by one that copied every keyword
        (MASS, {"$CYT": "CyTOF", "FCSversion": 3}, np.arcsinh(dyes().clip(0) / 100)),
    ],
)
def test_transformed_values_are_left_as_they_are(tmp_path, channels, keywords, values):
    put(tmp_path / "a.fcs", channels, keywords, values)
    compensated, transforms, notes = read(tmp_path)
    assert (compensated, transforms) == ([False], ["none"] * 4)
    assert "already transformed" in notes


@pytest.mark.parametrize("keywords", [REWRITTEN, flowcore(262143), flowcore(8.2)])
def test_linear_values_are_compensated_and_transformed_whatever_r_wrote(tmp_path, keywords):
    put(tmp_path / "a.fcs", FLOW, keywords, dyes() @ MATRIX)
    assert read(tmp_path)[:2] == ([True], ["arcsinh"] * 4)


def test_an_unstained_mass_sample_is_not_taken_for_a_transformed_one(tmp_path):
    random = np.random.default_rng(0)
    counts = random.poisson(0.5, (2000, 4))
    keywords = {"$CYT": "CyTOF", "FCSversion": 3}
    put(tmp_path / "blank.fcs", MASS, keywords, (counts - random.random(counts.shape)).clip(0))
    put(tmp_path / "stained.fcs", MASS, keywords, dyes().clip(0))
    assert read(tmp_path)[1] == ["arcsinh"] * 4


@pytest.mark.parametrize("seed", range(5))
def test_a_few_dim_cells_are_not_taken_for_transformed_ones(tmp_path, seed):
    keywords = {"$CYT": "CyTOF", "FCSversion": 3}
    put(tmp_path / "few.fcs", MASS, keywords, np.random.default_rng(seed).uniform(0, 9, (12, 4)))
    put(tmp_path / "stained.fcs", MASS, keywords, dyes().clip(0))
    assert read(tmp_path)[1] == ["arcsinh"] * 4


@pytest.mark.parametrize("n_cells", [5, 35])
@pytest.mark.parametrize(
    ("keywords", "transform"),
    [
        ({"SPILL": SPILL}, lambda values: np.arcsinh(values / 150)),
        (REWRITTEN, lambda values: 800 + 400 * np.arcsinh(values / 150)),
    ],
)
def test_a_small_file_follows_the_others_if_its_values_fit(tmp_path, keywords, transform, n_cells):
    put(tmp_path / "large.fcs", FLOW, keywords, transform(dyes()))
    put(tmp_path / "small.fcs", FLOW, keywords, transform(dyes(n=n_cells)))
    assert read(tmp_path)[:2] == ([False, False], ["none"] * 4)

    put(tmp_path / "small.fcs", FLOW, keywords, dyes(n=35) @ MATRIX)
    with pytest.raises(InputError, match="but linear in small"):
        read(tmp_path)


def test_a_range_that_the_values_belie_does_not_overrule_the_panel(tmp_path):
    ranges = {f"$P{number}R": 1 for number in range(1, 5)}
    put(tmp_path / "a.fcs", FLOW, INSTRUMENT | ranges, dyes() @ MATRIX)
    panel = pd.DataFrame({"marker": ["CD3"], "cofactor": [150]})
    assert read(tmp_path, panel)[:2] == ([True], ["arcsinh"])


def test_only_the_channels_that_flowcore_transformed_are_spared(tmp_path):
    values = dyes()
    values[:, :2] = np.arcsinh(values[:, :2] / 150)
    put(tmp_path / "a.fcs", FLOW, flowcore(8.2, channels=(1, 2)), values)
    assert read(tmp_path)[:2] == ([False], ["none", "none", "arcsinh", "arcsinh"])


def test_a_panel_does_not_transform_values_twice(tmp_path):
    put(tmp_path / "a.fcs", FLOW, flowcore(8.2), np.arcsinh(dyes() / 150))
    panel = pd.DataFrame(
        {
            "marker": ["CD3", "CD4", "CD8", "CD19"],
            "transform": ["arcsinh", "arcsinh", "logicle", "arcsinh"],
            "cofactor": [150, None, None, 0.5],
        }
    )
    _, transforms, notes = read(tmp_path, panel)
    assert transforms == ["none", "none", "none", "arcsinh"]
    assert "CD3, CD4: already transformed, so the panel's arcsinh is not applied." in notes


def test_transformed_and_linear_files_are_not_analysed_together(tmp_path):
    put(tmp_path / "done.fcs", FLOW, flowcore(8.2), np.arcsinh(dyes() / 150))
    put(tmp_path / "empty.fcs", FLOW, REWRITTEN, np.zeros((0, 4)))
    assert read(tmp_path)[1] == ["none"] * 4

    put(tmp_path / "raw.fcs", FLOW, INSTRUMENT, dyes() @ MATRIX)
    message = "already transformed in done, empty, but linear in raw"
    with pytest.raises(InputError, match=message):
        read(tmp_path)
    assert message in survey(tmp_path).problems[0]


def test_values_that_r_compensated_are_not_compensated_again(tmp_path):
    put(tmp_path / "a.fcs", FLOW, REWRITTEN, dyes())
    put(tmp_path / "blank.fcs", FLOW, REWRITTEN, np.random.default_rng(0).normal(0, 50, (500, 4)))
    put(tmp_path / "c.fcs", FLOW, INSTRUMENT, dyes(1) @ MATRIX)
    compensated, transforms, notes = read(tmp_path)
    assert (compensated, transforms) == ([False, False, True], ["arcsinh"] * 4)
    assert "(a, blank): their values show no spillover" in notes
    assert read(sheet(tmp_path, "file,compensation\na.fcs,file"))[0] == [True]


@pytest.mark.parametrize(
    ("channel", "keywords"), [("OmiqFileIndex", {}), ("Time", {"$LAST_MODIFIER": "a script"})]
)
def test_other_programs_that_keep_the_matrix_are_checked_too(tmp_path, channel, keywords):
    for name, values in {"done": dyes(), "raw": dyes() @ MATRIX}.items():
        events = np.c_[values, np.ones(len(values))]
        put(tmp_path / f"{name}.fcs", [*FLOW, channel], INSTRUMENT | keywords, events)
    assert read(tmp_path)[0] == [False, True]


def matrix_table(folder, channels, matrix):
    names = [channel.partition("=")[0] for channel in channels]
    pd.DataFrame(matrix, names, names).to_csv(folder / "matrix.csv")
    return str(folder / "matrix.csv")


def ions(seed, matrix, brightness=0.3):
    """Return ion counts with spillover, and the same after non-negative least squares."""
    expected = brightness * np.where(dyes(seed) > 500, dyes(seed), 0) @ matrix
    counts = np.random.default_rng(seed).poisson(expected).astype(float)
    return counts, np.array([nnls(matrix.T, cell)[0] for cell in counts])


@pytest.mark.parametrize("is_mass", [False, True])
def test_a_table_does_not_compensate_again_what_r_has(tmp_path, is_mass):
    channels, matrix = (MASS, ION_MATRIX) if is_mass else (FLOW, MATRIX)
    raw, done = ions(0, matrix) if is_mass else (dyes() @ matrix, dyes())
    for name, values in {"done": done, "raw": raw}.items():
        put(tmp_path / "fcs" / f"{name}.fcs", channels, {"$CYT": "any", "FCSversion": 3}, values)
    table = matrix_table(tmp_path, channels, matrix)

    cohort = cytoscale.ingest(tmp_path / "fcs", tmp_path / "store", compensation=table)
    for sample in ("done", "raw"):
        assert_allclose(stored(cohort, sample, ["CD3", "CD4", "CD8", "CD19"]), done, atol=0.05)
    notes = "\n".join(read_study(tmp_path / "fcs", table).notes)
    assert f"(done): their values show no spillover, so {table} is not applied" in notes
    insisted = sheet(tmp_path, "file,compensation\nfcs/done.fcs,matrix.csv")
    assert read_study(insisted).spillovers["done"] is not None


@pytest.mark.parametrize("true_spillover", [1, 0.5, 0.33])
@pytest.mark.parametrize("brightness", [0.001, 0.003, 0.01, 0.03, 0.1, 1])
def test_few_ions_or_purer_metals_are_no_sign_of_compensation(brightness, true_spillover):
    counts, _ = ions(0, np.eye(4) + true_spillover * (ION_MATRIX - np.eye(4)), brightness)
    assert not earlier_processing.looks_compensated(counts, IonSpillover(MASS, ION_MATRIX))


def test_a_file_with_as_much_evidence_for_as_against_has_no_verdict():
    cells = np.r_[dyes(n=900), dyes(1, n=1100) @ MATRIX]
    assert earlier_processing.looks_compensated(cells, Spillover(FLOW, MATRIX)) is None


@pytest.mark.parametrize("seed", range(20))
def test_the_verdict_on_compensation_survives_an_imperfect_matrix(seed):
    random = np.random.default_rng(seed)
    spills = random.uniform(0, 0.25, (4, 4)) * (1 - np.eye(4))
    stated = Spillover(FLOW, np.eye(4) + spills * random.uniform(0.7, 1.4, (4, 4)))
    observed = dyes(seed) @ (np.eye(4) + spills)
    assert not earlier_processing.looks_compensated(observed, stated)
    assert earlier_processing.looks_compensated(observed @ np.linalg.inv(stated.matrix), stated)


@pytest.mark.parametrize(
    ("keywords", "values"), [(REWRITTEN, dyes()), (flowcore(8.2), np.arcsinh(dyes() / 150))]
)
def test_an_export_of_such_values_has_no_matrix_for_a_viewer_to_apply(tmp_path, keywords, values):
    put(tmp_path / "in" / "a.fcs", FLOW, keywords, values)
    source = read_study(tmp_path / "in").sources["a"]
    write_fcs(tmp_path / "b.fcs", [source.read(0, 1000)], 1000, source.channels, source.keywords)
    assert open_fcs(tmp_path / "b.fcs").spillover() is None
    assert read(tmp_path / "b.fcs")[:2] == read(tmp_path / "in")[:2]


def header_cofactors(path):
    source = open_source(path)
    panel = harmonise({"a": source.channels}, None, None, {"a": source.keywords})
    return set(panel.table["cofactor"].fillna(0))


def test_flowcore_leaves_a_linearised_channel_its_old_range(tmp_path):
    keywords = {"$CYT": "FACSCalibur", "$P1R": 1024, "flowCore_$P1Rmax": 10000}
    put(tmp_path / "a.fcs", ["FL1-H"], keywords, [[9000]])
    assert header_cofactors(tmp_path / "a.fcs") == {5.7}


def test_names_that_r_respelt_still_find_their_matrix(tmp_path):
    put(tmp_path / "a.fcs", [name.replace("-", ".") for name in FLOW], REWRITTEN, dyes() @ MATRIX)
    put(tmp_path / "b.fcs", [f"Comp.{name}".replace("-", ".") for name in FLOW], INSTRUMENT)
    assert read(tmp_path)[:2] == ([True, False], ["arcsinh"] * 4)


def test_spectres_transformed_copies_are_not_modelled_beside_their_originals(tmp_path):
    values = np.c_[dyes()[:, :2], np.arcsinh(dyes()[:, 1:3] / 150)]
    put(
        tmp_path / "a.fcs", ["CD3", "CD4", "CD4_asinh", "CD8_asinh"], {"$P3R": 6, "$P4R": 6}, values
    )
    draft = survey(tmp_path).draft_panel.set_index("marker")["transform"]
    assert draft.to_dict() == {"CD3": "arcsinh", "CD4": "arcsinh", "CD8_asinh": "none"}


def as_readfcs_writes(path, values, layers=None, amplification="0,0", top="262144"):
    anndata = pytest.importorskip("anndata")
    anndata.settings.allow_write_nullable_strings = True
    channels, markers = zip(*(channel.split("=") for channel in FLOW), strict=True)
    var = pd.DataFrame({"channel": channels, "marker": markers}, markers)
    var = var.assign(PnR=top, PnE=amplification).astype("category")
    meta = {"cyt": "LSRII", "spill": pd.DataFrame(MATRIX, markers, markers)}
    cells = anndata.AnnData(np.float32(values), var=var, uns={"meta": meta}, layers=layers)
    cells.write_h5ad(path)
    return path


@pytest.mark.parametrize(
    ("values", "layers", "compensated", "cofactor"),
    [
        (dyes() @ MATRIX, None, True, 150),
        (dyes(), None, False, 150),  # readfcs's compensate
        (dyes(n=50), {"original": dyes(n=50) @ MATRIX}, False, 150),  # pytometry's
        (np.arcsinh(dyes() / 150), None, False, 0),
        (800 + 400 * np.arcsinh(dyes() / 150), None, False, 0),
        ((600 + 400 * np.arcsinh(dyes() / 30)).clip(0), None, False, 0),
    ],
)
def test_anndata_keeps_its_range_and_its_matrix(tmp_path, values, layers, compensated, cofactor):
    path = as_readfcs_writes(tmp_path / "a.h5ad", values, layers)
    (spillover,) = read_study(path).spillovers.values()
    assert open_source(path).channels[0].range == 262144
    assert header_cofactors(path) == {cofactor}
    assert (spillover and spillover.matrix.tolist()) == (MATRIX.tolist() if compensated else None)


def test_anndata_in_logarithmic_steps_is_made_linear(tmp_path):
    path = as_readfcs_writes(tmp_path / "a.h5ad", [[0, 256, 512, 768]], None, "4,0", "1024")
    np.testing.assert_allclose(open_source(path).read(0, 1), [[1, 10, 100, 1000]], rtol=1e-6)


def test_real_files_are_known_by_their_values(real_data):
    for path in sorted((real_data / "cohorts" / "hipc_tcell").glob("*.fcs")):
        assert set(earlier_processing.marked_transforms(open_source(path).keywords).values()) == {
            4096
        }
    for name in ("multicenter_cytof", "pd1_melanoma", "wnv_mouse"):
        for path in (real_data / "cohorts" / name).glob("*.fcs"):
            assert not earlier_processing.marked_transforms(open_source(path).keywords)
