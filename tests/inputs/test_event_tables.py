"""Events as CSV, and concatenated files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cytoscale
from cytoscale.errors import InputError
from cytoscale.fcs import open_fcs
from cytoscale.inputs.checked_study import read_study
from cytoscale.inputs.csv_layout import holds_events
from cytoscale.inputs.sources import open_source
from cytoscale.inputs.survey import survey
from tests.fcs.files import MATRIX, PANEL, SPILL, compensated, put, sheet, stored

FLOWJO = ["FSC-A", "Comp-FITC-A :: CD3", "Comp-PE-A :: CD4"]
KEYWORDS = f'$CYT,LSRII\n$TOT,9999\n$P1N,Time\nSPILL,"{SPILL["$SPILLOVER"]}"\n\n'


def cells(n=300, seed=0):
    rng = np.random.default_rng(seed)
    stains = (rng.random((n, 2)) < 0.4) * rng.lognormal(9.5, 0.4, (n, 2))
    return np.c_[rng.normal(8e4, 8e3, n), stains + rng.normal(0, 100, (n, 2))].round(2)


def write(path, events=None, headers=FLOWJO, above="", encoding="utf-8", end="\n", **options):
    table = pd.DataFrame(cells() if events is None else events, columns=headers)
    path.parent.mkdir(exist_ok=True)
    rows = table.to_csv(**{"index": False} | options).splitlines()
    path.write_bytes((above + end.join(rows) + end).encode(encoding))
    return path


def transforms(path):
    return survey(path).draft_panel.set_index("marker")["transform"].to_dict()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"above": KEYWORDS},
        {"above": "Müller.fcs\n", "sep": "\t", "encoding": "cp1252"},  # Cytobank
        {"index": True, "quoting": 2},
        {"index": True, "index_label": False},  # R's write.table
        {"sep": ";", "decimal": ",", "end": "\r\n", "encoding": "utf-8-sig"},
        {"end": "\r"},
        {"end": ",\n\n"},
        {"float_format": "{:,.2f}".format},
        {"headers": ["FSC.A", "Comp.FITC.A....CD3", "PE-A___CD4"]},
    ],
)
def test_any_rows_are_read_in_any_dialect(tmp_path, monkeypatch, options):
    monkeypatch.setattr("cytoscale.inputs.csv_events.WINDOW_BYTES", 2000)
    study = read_study(write(tmp_path / "a.csv", **options))
    source = study.sources["a"]
    assert [channel.label for channel in source.channels] == ["", "CD3", "CD4"]
    assert (source.n_events, study.spillovers["a"]) == (300, None)
    for start, stop in [(0, 300), (61, 190), (299, 400), (5, 5)]:
        assert_array_equal(source.read(start, stop), cells()[start:stop].astype("f4"))


@pytest.mark.parametrize("n", [0, 1, 2])
def test_a_table_may_have_hardly_any_events(tmp_path, n):
    assert (
        read_study(write(tmp_path / "a.csv", cells(n), above=KEYWORDS)).sources["a"].n_events == n
    )


def test_a_matrix_above_uncompensated_columns_is_applied(tmp_path):
    events = cells()
    events[:, 1:] = events[:, 1:] @ MATRIX
    headers = [header.removeprefix("Comp-") for header in FLOWJO]
    cohort = cytoscale.ingest(write(tmp_path / "a.csv", events, headers, KEYWORDS), tmp_path / "s")
    assert_allclose(stored(cohort, "a"), compensated(events), atol=0.01)


def test_channel_values_are_not_transformed_again_but_ion_counts_are(tmp_path):
    on_axes = (250 + 110 * np.arcsinh(cells() / 150)).round()
    assert set(transforms(write(tmp_path / "a.csv", on_axes)).values()) == {"none"}
    counts = np.random.default_rng(0).lognormal(2, 1.2, (300, 3)).round()
    mass = write(tmp_path / "b.txt", counts, ["Event_length", "CD3", "CD4"], "b.fcs\n", sep="\t")
    assert survey(mass).draft_panel["cofactor"].tolist() == [5, 5]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("1,2", "event 301 has 2 values, not 3"),
        ("1,2,3,4\n" + "1,2,3\n" * 3, "has 4 values"),
        ("1,x,3", "'x'"),
    ],
)
def test_a_damaged_table_is_refused(tmp_path, last, message):
    path = write(tmp_path / "a.csv")
    path.write_text(path.read_text() + last)
    with pytest.raises(InputError, match=message):
        open_source(path)


@pytest.mark.parametrize(
    "text",
    [
        "file,CD4 count,CD8 count\n" + "".join(f"{i}.fcs,{i}.5,{3 * i}\n" for i in range(1200)),
        "file,CD4,CD8\na.fcs,1,2\n",
        "file,sample,CD4,CD8\na.h5ad,x,1,2\na.h5ad,y,3,4\na.h5ad,z,3,4\n",
        "file,data_set,CD4,CD8\na.lmd,1,1,2\na.lmd,2,3,4\na.lmd,3,3,4\n",
        "id,age,weight\n1,30,70.5\n2,40,80.5\n",
        "channel,marker\nFITC-A,CD3\nPE-A,CD4\n",
        "FITC-A,PE-A\n1,0.1\n0.02,1\n",
        ",CD3 | Median (FITC-A),CD4 | Count\na,1,2\nb,3,4\nc,5,6\n",
        "cells,live\n" + "1,0\n0,1\n" * 600,
        "",
    ],
    ids=lambda text: text[:20],
)
def test_other_tables_are_not_events(tmp_path, text):
    assert not holds_events(sheet(tmp_path, text))


def test_a_folder_of_tables_is_scanned_ingested_and_exported(tmp_path):
    for seed, name in enumerate("ab"):
        write(tmp_path / f"f/{name}.csv", cells(seed=seed))
    cytoscale.scan(tmp_path / "f")
    cohort = cytoscale.ingest(tmp_path / "f/samples.csv", tmp_path / "s")
    for form in ("fcs", "csv"):
        cohort.export(tmp_path / "f" / form, format=form)
        exported = read_study(tmp_path / "f" / form).sources["b"]
        assert exported.path.endswith(f"b.{form}")
        assert_array_equal(exported.read(0, 300), cells(seed=1).astype("f4"))
    assert [source.path for source in read_study(tmp_path / "f").sources.values()] == [
        str(tmp_path / f"f/{name}.csv") for name in "ab"
    ]


def test_tables_beside_fcs_files_are_skipped_with_a_note(tmp_path):
    put(tmp_path / "a.fcs")
    write(tmp_path / "a_export.csv")
    study = read_study(tmp_path)
    assert list(study.sources) == ["a"]
    assert "Skipped the events in a_export.csv" in study.notes[0]


NUMBERS = np.repeat([1, 2, 3], [150, 50, 100])
JITTERED = 6e4 * NUMBERS + np.random.default_rng(0).normal(0, 2000, 300)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("channel", "ids"),
    [("SampleID", JITTERED), ("OmiqFileIndex", NUMBERS), ("File", NUMBERS), ("Original", NUMBERS)],
)
def test_a_concatenated_fcs_file_is_split_by_its_sample_channel(tmp_path, channel, ids, shuffled):
    order = np.random.default_rng(0).permutation(300) if shuffled else np.arange(300)
    events = np.c_[cells()[:, 0], cells()[:, 1:] @ MATRIX, ids][order]
    events = put(tmp_path / "all.fcs", [*PANEL, channel], SPILL, events)
    study = read_study(tmp_path)
    assert sorted(study.sources) == ["all_1", "all_2", "all_3"]
    for name, source in study.sources.items():
        rows = np.flatnonzero(NUMBERS[order] == int(name[-1]))
        assert_array_equal(source.read(0, 300), np.c_[events[rows], rows])
        assert study.spillovers[name].channels == ("FITC-A", "PE-A")


@pytest.mark.parametrize(
    "ids", [(JITTERED / 300).round(), (JITTERED / 5000).round(), JITTERED.round(-3)]
)
def test_jitter_that_was_rounded_is_still_jitter(tmp_path, ids):
    study = read_study(write(tmp_path / "a.csv", np.c_[cells(), ids], [*FLOWJO, "SampleID"]))
    assert [source.n_events for source in study.sources.values()] == [150, 50, 100]


@pytest.fixture
def merged(tmp_path):
    """As Spectre writes it."""
    table = pd.DataFrame(cells(), columns=["FSC-A", "CD3", "CD4"])
    names = np.array(["", "m1.fcs", "m2.fcs", "m3.fcs"])[NUMBERS]
    group = np.where(NUMBERS == 1, "mock", "virus")
    table = table.assign(FileName=names, FileNo=NUMBERS, Group=group, Population=["T", "B"] * 150)
    table.to_csv(tmp_path / "merged.csv", index=False)
    return tmp_path / "merged.csv"


def test_a_merged_table_gives_named_samples_that_keep_their_rows(merged, tmp_path, caplog):
    cohort = cytoscale.ingest(merged, tmp_path / "s")
    assert cohort.samples["group"].to_dict() == {"m1": "mock", "m2": "virus", "m3": "virus"}
    assert list(cohort.panel.query("modelled").index) == ["CD3", "CD4"]
    assert "the text in Population is not read" in caplog.text
    cohort.export(tmp_path / "out")
    exported = open_fcs(tmp_path / "out/m2.fcs")
    assert exported.channels[-1].name == "file_row"
    assert_array_equal(exported.read(0, 99)[:, -1], range(150, 200))
    assert_array_equal(stored(cohort, "m2"), cells()[150:200].astype("f4"))


def test_the_drafted_sheet_can_rename_and_drop_a_files_samples(merged, tmp_path):
    cytoscale.scan(merged)
    draft = pd.read_csv(tmp_path / "samples.csv")
    draft[1:].assign(sample=["x", "y"]).to_csv(tmp_path / "samples.csv", index=False)
    study = read_study(tmp_path / "samples.csv")
    assert {name: source.n_events for name, source in study.sources.items()} == {"x": 50, "y": 100}
    assert "sample_in_file" not in study.samples


def test_a_concatenated_file_never_passes_silently_for_one_sample(tmp_path):
    put(tmp_path / "a.fcs", [*PANEL, "SampleID"], events=np.c_[cells(), np.linspace(0, 9, 300)])
    with pytest.raises(InputError, match=r"run into each other.*--no-split"):
        read_study(tmp_path / "a.fcs")
    assert list(read_study(tmp_path / "a.fcs", split=False).sources) == ["a"]
    put(tmp_path / "b.fcs", [*PANEL, "SampleID"], events=np.c_[cells(), JITTERED])
    with pytest.raises(InputError, match="name one of b_1, b_2, b_3"):
        read_study(sheet(tmp_path, "file,sample\nb.fcs,mouse\n"))
    by_donor = write(tmp_path / "c.csv", np.c_[cells(), NUMBERS], [*FLOWJO, "Donor"])
    assert "read as one sample, whatever their Donor" in read_study(by_donor).notes[0]
    put(tmp_path / "concat_1.fcs")
    assert "named as concatenated" in read_study(tmp_path / "concat_1.fcs").notes[0]


def test_one_sample_that_keeps_its_sample_channel_stays_whole(tmp_path):
    put(tmp_path / "a.fcs", [*PANEL, "SampleID"], events=np.c_[cells(), JITTERED][:150])
    put(tmp_path / "b.fcs", [*PANEL, "FileNo"], events=np.c_[cells(), NUMBERS][:150])
    assert read_study(tmp_path).parts == {"a": 1, "b": 1}


def test_rows_beyond_what_float32_counts_take_two_channels(merged, monkeypatch):
    monkeypatch.setattr("cytoscale.inputs.concatenated.ROW_SPLIT", 128)
    low, high = read_study(merged).sources["m3"].read(0, 100)[:, -2:].T
    assert_array_equal(128 * high + low, range(200, 300))
