import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, scalar_dtypes

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.fcs.reader import FcsFile
from cytoscale.store import Block, checkpoints
from tests.faults import STEPS, contents

# Runs each command, counts its tasks that do their work, and dies with the `limit`th undone.
COUNTING = """
import json, os, sys
from cytoscale.cli import main
from cytoscale.verbs.export import resuming
from cytoscale.verbs.ingest import cube
from cytoscale.store import checkpoints

done, remember = [], checkpoints.remember
def counted(file, value):
    if len(done) == limit:
        raise KeyboardInterrupt
    remember(file, value)
    done.extend([file] * (file.name != "work"))
checkpoints.remember = cube.remember = resuming.remember = counted

counts = []
for command, limit in json.loads(sys.argv[1]):
    done.clear()
    assert main([*command, "--workers", "1"]) == (0 if limit is None else 130), command
    counts.append(len(done))
print(json.dumps(counts))
"""


def count_tasks(*commands):
    output = subprocess.check_output([sys.executable, "-c", COUNTING, json.dumps(commands)])
    return json.loads(output.splitlines()[-1])


def test_every_stage_redoes_only_unfinished_tasks(study, tmp_path):
    verbs = [verb for verb in STEPS if verb not in ("compare", "report")]

    def command(verb, store, out):
        return [word.format(study=study, store=store, out=out) for word in STEPS[verb].split("|")]

    def prepared(verb):
        return [command(verb, tmp_path / verb / "store", tmp_path / verb / "out")]

    whole = tmp_path / "whole"
    script = [[command(verb, whole / "store", whole / "out"), None] for verb in verbs]
    totals = dict(zip(verbs, count_tasks(*script), strict=True))
    assert min(totals.values()) >= 2

    # With its result lost, a stage runs again in full.
    for verb in verbs:
        if verb != "ingest":
            shutil.copytree(whole / "store", tmp_path / verb / "store")
            (tmp_path / verb / f"store/cytoscale/results/{verb}.npz").unlink(missing_ok=True)
    # Across processes, since that is where a digest of the work could differ.
    first = count_tasks(*([*prepared(verb), totals[verb] - 1] for verb in verbs))
    second = count_tasks(*([*prepared(verb), None] for verb in verbs))
    assert dict(zip(verbs, first, strict=True)) == {verb: totals[verb] - 1 for verb in verbs}
    assert dict(zip(verbs, second, strict=True)) == dict.fromkeys(verbs, 1)
    for verb in verbs[1:]:
        assert contents(tmp_path / verb / "store") == contents(whole / "store")
    assert contents(tmp_path / "export/out") == contents(whole / "out")


def test_bad_files_are_named_and_the_others_are_not_read_twice(study, tmp_path, monkeypatch):
    sheet = pd.read_csv(study / "samples.csv").assign(file=lambda s: f"{study}/" + s.file)
    bad, read, real = set(sheet.file[[2, 9]]), [], FcsFile.read

    def failing_disk(self, start, stop):
        if stop < self.n_events:  # the look at a file's first events, to tell their scale
            return real(self, start, stop)
        read.append(self.path)
        if self.path in bad:
            self = FcsFile(**vars(self) | {"path": self.path + ".unplugged"})
        return real(self, start, stop)

    monkeypatch.setattr(FcsFile, "read", failing_disk)
    with pytest.raises(CytoscaleError, match=r"(?s)donor003\.fcs.*donor010\.fcs"):
        cytoscale.ingest(sheet, tmp_path / "store")
    with pytest.raises(CytoscaleError, match="no store"):
        cytoscale.open(tmp_path / "store")

    read.clear()
    bad.clear()
    resumed = cytoscale.ingest(sheet.drop(2), tmp_path / "store")
    assert read == [sheet.file[9]]
    assert contents(resumed.path) == contents(cytoscale.ingest(sheet.drop(2), tmp_path / "b").path)


def test_progress_of_other_work_is_not_taken_up(tmp_path):
    def attempt(work):
        folder = checkpoints.Checkpoints(tmp_path).next_folder(np.array(work))
        return checkpoints.once(folder / "0", answers.pop)

    answers = [3, 2, 1]
    assert [attempt(1.0), attempt(1.0), attempt(1.0 + 1e-15), attempt(1.0)] == [1, 1, 2, 3]


def test_a_set_has_one_digest_in_every_process():
    script = "from cytoscale.store.checkpoints import _Digest; print(_Digest.of({*'abcdefgh'}))"
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(digests) == 1
    assert checkpoints._Digest.of({"a"}) != checkpoints._Digest.of({"b"})


VALUES = st.recursive(
    st.none() | st.integers(0, 2**62) | st.text() | st.builds(Block, st.text(), *[st.just(1)] * 3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(VALUES, arrays(scalar_dtypes().filter(lambda d: d.kind in "biuf"), (2, 3)))
def test_what_is_remembered_comes_back_alike(tmp_path_factory, value, array):
    file = tmp_path_factory.getbasetemp() / "remembered"
    checkpoints.remember(file, (value, array.T, array[0, 0]))
    (found,) = checkpoints.recall(file)
    assert repr(found) == repr((value, array.T, array[0, 0]))
    file.write_bytes(file.read_bytes()[:-1])
    assert checkpoints.recall(file) == []


def test_only_our_own_records_are_ever_built(tmp_path):
    class Foreign(NamedTuple):
        value: int

    for value in (Foreign(1), Path()):
        with pytest.raises(TypeError, match="cannot hold"):
            checkpoints.remember(tmp_path / "file", value)
