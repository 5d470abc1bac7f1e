import shutil

import pandas as pd

from cytoscale.inputs.checked_study import read_study
from cytoscale.inputs.panel import harmonise
from cytoscale.inputs.survey import survey


def test_a_survey_describes_a_faulty_folder(fcs, tmp_path):
    first = fcs("a.fcs", keywords={"$CYT": "LSR", "$DATE": "01-MAY-2024", "$BTIM": "10:00:00"})
    shutil.copy(first, tmp_path / "copy.fcs")
    fcs("b.fcs", ["FITC-A=CD3", "PE-A=CD8"], n_events=5)
    (tmp_path / "junk.fcs").write_text("not cytometry")
    found = survey(tmp_path)
    assert found.files[["sample", "events", "panel", "instrument"]].to_numpy().tolist() == [
        ["a", 3, 1, "LSR"],
        ["b", 5, 2, ""],
        ["copy", 3, 1, "LSR"],
    ]
    assert found.panels == (("CD3", "CD4"), ("CD3", "CD8"))
    assert found.duplicates == (("a", "copy"),)
    assert ["junk.fcs" in problem for problem in found.problems] == [True]


def test_a_survey_of_nothing_usable_says_why(tmp_path):
    assert "holds no" in survey(tmp_path).problems[0]
    (tmp_path / "junk.fcs").touch()
    found = survey(tmp_path)
    assert "junk.fcs" in found.problems[0]
    assert found.write_drafts(tmp_path) == []


def test_drafts_read_back_and_overwrite_nothing(fcs, tmp_path):
    fcs("-a.fcs", ["FSC-A", "FITC-A=CD3", "FITC-H=CD3", "PE-A=CD4", "APC-A=CD4"])
    fcs("d/007.fcs", ["FITC-A=CD8", "BV421-A=cd3"])
    fcs("d/bare.fcs", ["FITC-A", "BV510-A"])
    sheet, panel = survey(tmp_path).write_drafts(tmp_path)
    assert sheet.read_text().splitlines()[1:3] == ["'-a.fcs,'-a,,,no", "d/007.fcs,007,,,no"]

    drafted, direct = read_study(sheet), read_study(tmp_path)
    pd.testing.assert_frame_equal(drafted.samples, direct.samples)
    channels = {sample: source.channels for sample, source in direct.sources.items()}
    with_draft, inferred = (harmonise(channels, given, None, {}) for given in (panel, None))
    pd.testing.assert_frame_equal(with_draft.table, inferred.table)
    assert with_draft.columns == inferred.columns

    panel.write_text("edited")
    assert survey(tmp_path).write_drafts(tmp_path) == []
    assert panel.read_text() == "edited"
