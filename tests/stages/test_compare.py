import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.cli import main
from cytoscale.kernels.transform import Scale, Transform
from cytoscale.simulate import PLANTED, PLANTED_RULE, Simulation
from cytoscale.stages.phenotypes import describe_clusters
from cytoscale.store import save_bundle

SIMULATION = Simulation(samples=16, cells=2500, markers=8, batches=2, batch_effect=0.1, fold=8)
GATE = f"planted: {PLANTED_RULE}"


def annotated(folder):
    sheet = SIMULATION.sheet.reset_index()
    turn = np.arange(len(sheet))
    return sheet.assign(
        file=[str(folder / file) for file in sheet["file"]],
        site=sheet["batch"].str.replace("batch", "site"),
        couple=[f"c{i // 4}{i % 2}" for i in turn],  # a healthy donor and a case, of one batch
        age=30 + 7 * (turn // 4) + turn % 2,  # the same within a couple
        weight=60 + turn**2 % 11,
        dose=np.where(sheet["status"] == "case", 10, 0) + turn % 3,
        arm=np.where(sheet["status"] == "case", "high", np.where(turn < 8, "placebo", "low")),
    )


def true_template(cohort):
    """One Gaussian for each simulated population, so that no test hangs on the luck of a fit."""
    attrs = cohort.template(method="gmm", components=2, cells=500, passes=0).attrs
    markers = attrs["values"]["markers"]
    cells = cohort.cube.sel(marker=markers)[:, :2500].to_numpy().reshape(-1, len(markers))
    labels = np.concatenate([SIMULATION.labels(sample) for sample in cohort.samples.index])
    parts, shares = (
        [cells[labels == k] for k in np.unique(labels)],
        np.bincount(labels) / len(cells),
    )
    numbers = np.arange(len(parts)) + 1
    variables = {
        "weight": ("component", shares),
        "mean": (("component", "marker"), [part.mean(axis=0, dtype=float) for part in parts]),
        "covariance": (("component", "marker", "other"), [np.cov(part.T) for part in parts]),
        "cluster_of": ("component", numbers),
        **describe_clusters(
            cells, labels, shares, markers, Transform([Scale("none", ())] * len(markers))
        ),
    }
    return xr.Dataset(variables, {"marker": markers, "cluster": numbers}, attrs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = SIMULATION.write(tmp_path_factory.mktemp("compare")).parent
    cohort = cytoscale.ingest(annotated(folder), folder / "store")
    save_bundle(true_template(cohort), folder / "template")
    cohort.assign(template=folder / "template")
    return folder


@pytest.fixture
def cohort(folder, tmp_path):
    return cytoscale.open(shutil.copytree(folder / "store", tmp_path / "store"))


@pytest.fixture
def with_sheet(folder, tmp_path):
    def ingest(sheet):
        cohort = cytoscale.ingest(sheet, tmp_path / "other")
        cohort.assign(template=folder / "template")
        return cohort

    return ingest


def planted(cohort, by="status", **options):
    table = cohort.compare(by, gates=[GATE], measure="abundance", **options)
    return table[table["population"] == "planted"].iloc[0]


def test_the_planted_population_is_found_with_its_direction_and_size(cohort):
    row, status = planted(cohort), SIMULATION.sheet["status"]
    logs = pd.Series({s: np.log((SIMULATION.labels(s) == PLANTED).mean()) for s in status.index})
    fold = np.exp(logs[status == "case"].mean() - logs[status == "healthy"].mean())

    assert row["p"] == pytest.approx(2 / 70**2)  # the most that 4 against 4, twice, can show
    assert row["significant"]
    assert row["fold"] == pytest.approx(fold, rel=0.1)
    assert row["n"] == 16
    assert f"({PLANTED_RULE}) is higher for status case than for healthy: ×" in row["finding"]
    flipped = planted(cohort, reference="CASE")
    assert (flipped["direction"], flipped["effect"]) == ("lower", pytest.approx(-row["effect"]))


def test_without_batches_every_test_matches_scipy(cohort):
    table, clusters = (
        cohort.compare("status", ignore_batch=True, min_cells=60),
        cohort.result("assign"),
    )
    status, counts = cohort.samples["status"].to_numpy(), clusters["count"]
    medians = clusters["median"].where(counts >= 60)
    checked = 0
    for row in table.itertuples():
        column = medians.sel(marker=row.marker) if row.marker else counts / counts.sum("cluster")
        values = column.sel(cluster=int(row.population)).to_numpy()
        sides = [values[(status == group) & ~np.isnan(values)] for group in ("case", "healthy")]
        assert row.n == sum(map(len, sides))
        if len(set(np.concatenate(sides))) == row.n:
            assert row.p == pytest.approx(stats.mannwhitneyu(*sides, method="exact").pvalue)
            checked += 1
    assert checked > 60
    np.testing.assert_allclose(table["q"], stats.false_discovery_control(table["p"]))


def test_a_gate_has_the_true_median_of_its_clusters_cells(cohort):
    cohort.compare("status", gates=["CD3>2 CD4-"])
    result, clusters = cohort.result("compare"), cohort.result("assign")
    centres = clusters["template_median"]
    chosen = clusters["cluster"][(centres.sel(marker="CD3") > 2) & (centres.sel(marker="CD4") < 2)]
    inside = np.isin(cohort.dataset["cluster"].sel(sample="donor003"), chosen)
    cells = cohort.cube.sel(sample="donor003", marker=result["marker"]).to_numpy()[inside]
    found = result.sel(population="CD3>2 CD4-").isel(unit=2)

    assert len(chosen) > 2
    np.testing.assert_allclose(found["median"], np.median(cells, axis=0), atol=0.02)
    assert 2 ** found["log2_share"] == pytest.approx((len(cells) + 0.5) / 2500)


@pytest.mark.parametrize(
    ("options", "method", "words"),
    [
        ({"paired": "couple", "adjust": ["age"]}, "signed-rank", "higher for status case"),
        ({"paired": "couple", "adjust": ["weight"]}, "linear", "higher for status case"),
        ({"adjust": ["Age", "batch", "site"]}, "linear", "higher for status case"),
        ({"by": "dose"}, "linear", "higher at higher dose"),
        ({"by": "arm"}, "linear", "higher for arm high than for placebo"),
        ({"by": "arm", "groups": ["low", "high"]}, "rank-sum", "lower for arm low than for high"),
    ],
)
def test_other_designs_find_it_too(cohort, options, method, words):
    row = planted(cohort, **options)
    assert method in cohort.result("compare").attrs["method"]
    assert words in row["finding"]
    assert row["p"] < 0.01


def test_replicates_and_sheet_order_change_nothing(cohort, folder, with_sheet, tmp_path):
    sheet = annotated(folder)
    copies = sheet[:5].assign(sample=lambda rows: "again_" + rows["sample"])
    copies["file"] = [str(shutil.copy(file, tmp_path)) for file in copies["file"]]
    other = with_sheet(pd.concat([sheet, copies], ignore_index=True)[::-1])
    pd.testing.assert_frame_equal(other.compare("status", workers=1), cohort.compare("status"))


def test_a_subject_in_both_groups_must_be_paired(folder, with_sheet, caplog):
    sheet = annotated(folder).assign(subject=lambda rows: rows["couple"])
    sheet.loc[0, "status"] = ""
    cohort = with_sheet(sheet)
    with pytest.raises(CytoscaleError, match=r"several values of 'status'.*--paired subject"):
        cohort.compare("status")
    assert planted(cohort, paired="subject")["p"] == pytest.approx(2 / 2**7)
    assert "no partner in 'subject': donor003" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "site"}, "'site' is confounded with 'batch'"),
        ({"adjust": ["arm"]}, "'status' is confounded with 'arm'"),
        ({"adjust": ["status"]}, "Leave it out of --adjust"),
        ({"by": "staus"}, "Did you mean 'status'"),
        ({"by": "subject"}, "only one subject has"),
        ({"by": "control"}, "has only 'no'"),
        ({"paired": "subject"}, "nothing is paired"),
        ({"reference": "helthy"}, "Did you mean 'healthy'"),
        ({"gates": ["CD3+ CD19+"]}, "No cluster meets"),
        ({"gates": ["1: CD3+"]}, "Several populations are called 1"),
        ({"values": "registered"}, "assigned on raw values"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(folder, options, message):
    with pytest.raises(CytoscaleError, match=message):
        cytoscale.open(folder / "store").compare(**{"by": "status"} | options)


def test_the_command_reports_in_words_and_its_tables_export(cohort, tmp_path, capsys):
    assert (
        main(["compare", str(cohort.path), "--by", "status", "--gates", GATE, "--fdr", "0.1"]) == 0
    )
    assert "16 subjects by status (8 case, 8 healthy)" in capsys.readouterr().out
    cohort.export(tmp_path / "out", format="tables")
    assert set(pd.read_csv(tmp_path / "out/gated_clusters.csv")["gate"]) == {"planted"}
    table = pd.read_csv(tmp_path / "out/comparisons.csv")
    assert table["finding"][0].startswith("The share of")


def test_when_no_median_is_trusted_the_table_is_empty(cohort):
    assert cohort.compare("status", measure="medians", min_cells=10_000).empty
