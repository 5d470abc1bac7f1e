"""Files from real instruments, against answers from an independent decoder."""

import json

import flowio
import numpy as np
import pytest

from cytoscale.errors import InputError
from cytoscale.fcs import open_fcs, write_fcs


@pytest.fixture
def expected(real_data):
    answers = json.loads((real_data / "fcs" / "expected.json").read_text())
    return {real_data / "fcs" / name: answer for name, answer in answers.items()}


@pytest.fixture
def intact(expected):
    return {path: answer for path, answer in expected.items() if "refuse" not in answer}


def test_intact_files_give_the_expected_events(intact):
    assert len(intact) > 20
    for path, answer in intact.items():
        fcs = open_fcs(path)
        events = fcs.read(0, fcs.n_events)

        assert [channel.name for channel in fcs.channels] == answer["channels"], path
        assert (fcs.n_events, fcs.data_sets) == (answer["events"], answer["data_sets"]), path
        np.testing.assert_allclose(events[0], answer["first_row"], rtol=1e-6, err_msg=path.name)
        means = events.mean(axis=0, dtype=np.float64)
        np.testing.assert_allclose(means, answer["mean"], rtol=1e-6, err_msg=path.name)


def test_truncated_files_are_refused(expected, intact):
    (path,) = expected.keys() - intact.keys()
    with pytest.raises(InputError, match=r"AriaFile1.fcs: is truncated.*480,000"):
        open_fcs(path)


def test_second_data_set_of_an_lmd_file_holds_the_same_cells(real_data):
    first, second = (open_fcs(real_data / "fcs" / "coulter.lmd", number) for number in (1, 2))
    scatter = [fcs.read(0, fcs.n_events)[:, 0] for fcs in (first, second)]
    assert np.corrcoef(*scatter)[0, 1] > 0.99


def test_matrices_are_found_and_a_malformed_one_is_refused(real_data):
    for name in ["01-Well-C3", "FCS_3.0_Fortessa_PBS_Specimen_001_A1_A01", "B01 KC-A-W---91-US"]:
        spillover = open_fcs(real_data / "fcs" / f"{name}.fcs").spillover()
        np.testing.assert_allclose(spillover.matrix.diagonal(), 1, rtol=0.1)
    names_only = open_fcs(real_data / "fcs" / "EY_2013-07-19_PBS_FCS_3.1_Well_A1.001.fcs")
    assert names_only.spillover() is None


def test_exports_need_no_repair_and_flowio_agrees(intact, tmp_path):
    out = tmp_path / "out.fcs"
    for path in intact:
        source = open_fcs(path)
        events = source.read(0, source.n_events)
        write_fcs(out, [events], len(events), source.channels, source.keywords)
        ours, theirs = open_fcs(out), flowio.FlowData(out)

        assert ours.repairs == (), path
        assert ours.read(0, len(events)).tobytes() == events.tobytes(), path
        assert theirs.events.tobytes() == events.tobytes(), path
        assert theirs.pnn_labels == [channel.name for channel in source.channels], path
