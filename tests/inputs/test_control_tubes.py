import pytest

import cytoscale
from cytoscale.fcs import Channel
from cytoscale.inputs.checked_study import read_study
from cytoscale.inputs.control_tubes import tube_kind
from cytoscale.inputs.survey import survey
from tests.fcs.files import SPILL, put, sheet

CHANNELS = [Channel(name, label, 1) for name, label in [("PE-A", "FoxP3"), ("APC-Cy7-A", "CD4")]]
NAMES = {
    "unstained": "Compensation Controls_Unstained Control_001|Unstained (Cells)|PBMC_unstained"
    "|A1 Unstained_Raw|no stain|Un-Stained 2|mouse3_NoStain|unstainedcells",
    "FMO": "FMO CD25|CD25FMO|fmo_foxp3|FMOFoxP3|FMOCD4|Specimen_001_FMO-PE_004|FMO2",
    "single stain": "Compensation Controls_APC Stained Control_006|PE-Cy7 Stained Control"
    "|Reference Group_A2 CD4 BUV805 (Beads)|CD4 BUV805 (Cells)|Compensation-7AAD|comp_FITC"
    "|Specimen_001_PE only_003|Beads_PB_CD3|single stain CD8|SS BV421|APC-Cy7|CD4 APC-Cy7"
    "|FoxP3 PE comp|UltraComp_CD3|Alexa Fluor 700 beads|FITC single_Data Source - 1"
    "|Single-colour_zombie",
    "": "unstimulated|unstim_2|unst_1|control_3|Control|ctrl_PE_01|healthy control 2|negative"
    "|PE_03|PB_comp_1|patient1_comp|comp_patient1|P1 compensated|P1_no compensation|fully stained"
    "|export_P1_Single Cells|CD3CD28 beads|SS_04|reference|Stained control|Fmod_KO|media only"
    "|donor3 CD4 PE|CD4 PE CD8 FITC only|Company_1|P3 (cells)|APC only donor2"
    "|P01_comp_panel1|P01 comp tube 2|comp_control_3|Fmo3_KO_1|P3 full (not FMO)",
}


@pytest.mark.parametrize("kind", NAMES)
def test_names_tell_tubes_from_samples(kind):
    found = {name: tube_kind(name, [], {}, CHANNELS) for name in NAMES[kind].split("|")}
    assert found == dict.fromkeys(found, kind)


@pytest.mark.parametrize(
    ("folders", "keywords", "kind"),
    [
        ([], {"TUBE NAME": "FITC Stained Control"}, "single stain"),
        ([], {"$SRC": "Compensation Controls"}, "single stain"),
        ([], {"TUBENAME": "Unstained", "GROUPNAME": "Reference Group"}, "unstained"),
        (["day1", "Reference Group"], {}, "single stain"),
        (["FMOs"], {}, "FMO"),
        (["controls"], {}, ""),
        (["comp"], {}, ""),
        (["comp controls"], {}, "single stain"),
        (["2024 FMO test"], {}, ""),
        (["Single Stains day1"], {}, "single stain"),
        (["samples and FMOs"], {}, ""),
        (["FMO test", "day1"], {}, ""),
    ],
)
def test_so_do_keywords_and_folders(folders, keywords, kind):
    assert tube_kind("A01", folders, keywords, CHANNELS) == kind


@pytest.fixture
def folder(tmp_path):
    for name in ("p1", "controls/hd1"):
        put(tmp_path / f"f/{name}.fcs", keywords=SPILL)
    put(tmp_path / "f/Unstained.fcs")  # its lack of a matrix must not stop the study
    put(tmp_path / "f/p1 FMO CD4.fcs", keywords=SPILL)
    return tmp_path / "f"


def test_a_folders_tubes_are_left_out_and_named(folder, tmp_path, caplog):
    found = cytoscale.scan(folder)
    assert found.control_tubes == {"Unstained": "unstained", "p1 FMO CD4": "FMO"}
    for given in (folder, folder / "samples.csv"):
        cohort = cytoscale.ingest(given, tmp_path / given.stem / "s.zarr")
        assert list(cohort.samples.index) == ["hd1", "p1"]
    assert "Left out as control tubes (FMO: p1 FMO CD4; unstained: Unstained)" in caplog.text


@pytest.mark.parametrize(("other", "n_samples"), [("APC only 2", 3), ("PE only 1", 1)])
def test_replicates_of_a_condition_are_no_single_stains(tmp_path, other, n_samples):
    for name in ("T and APC 1", "APC only 1", other):
        put(tmp_path / f"{name}.fcs")
    assert len(survey(tmp_path).files) == n_samples


def test_the_user_can_overrule_that(folder, tmp_path):
    listed = read_study(sheet(folder, "file\np1.fcs\np1 FMO CD4.fcs\n"))
    assert len(listed.samples) == 2
    assert "named like control tubes (FMO: p1 FMO CD4)" in listed.notes[0]
    assert len(read_study(folder / "Unstained.fcs").samples) == 1
    cohort = cytoscale.ingest(folder, tmp_path / "s", compensation="none", keep_control_tubes=True)
    assert len(cohort.samples) == 4


@pytest.mark.parametrize(
    ("study", "tubes", "samples"), [("lsr2_activation", 8, 4), ("aurora_pbmc", 15, 1)]
)
def test_real_controls_are_found(real_data, study, tubes, samples):
    found = survey(real_data / "raw/fluorescence" / study)
    assert (len(found.control_tubes), len(found.files)) == (tubes, samples)
