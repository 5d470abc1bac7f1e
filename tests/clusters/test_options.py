"""The `[cluster]` table, and the job scripts that come of it."""

import sys

import pytest

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.execution.clusters.jobqueue import job_for
from cytoscale.study_file import read_study_file
from tests.clusters.studies import write_study


def read(tmp_path, cluster, **overrides):
    return read_study_file(write_study(tmp_path, tmp_path, cluster=cluster), overrides)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("kind = 'slrum'", "'slurm'"),
        ("worker = 2", "Did you mean 'workers'"),
        ("queue = 'long'", "queue is not for kind 'threads'.*slurm or pbs"),
        ("kind = 'slurm'\nscheduler = 'tcp://a:1'", "scheduler is not for kind 'slurm'"),
        ("kind = 'scheduler'", "scheduler is required"),
        ("kind = 'kubernetes'", "image is required"),
        ("kind = 'processes'\nworkers = 2\nmin_workers = 3", "cannot exceed"),
        ("kind = 'slurm'\nmemory = 8", "with a unit"),
        ("kind = 'slurm'\nmemory = 'lots'", "memory is 'lots'"),
        ("kind = 'slurm'\nwalltime = '2h'", "HH:MM:SS"),
        ('kind = "slurm"\nqueue = "long\\ntouch made"', "queue is"),
        ('kind = "slurm"\nqueue = "long\\n"', "queue is"),
        ("kind = 'slurm'\naccount = 'lab --uid=0'", "account is"),
        ('kind = "slurm"\ndirectives = ["--qos=a\\ntouch made"]', "directives is"),
        ("kind = 'htcondor'\nqueue = 'long'", "queue is not for kind 'htcondor'"),
        ("kind = 'slurm'\npartition = 'long'", "Use 'queue'"),
        ("kind = 'slurm'\ndirectives = ['--clusters=other']", "SLURM_CLUSTERS"),
        ('kind = "slurm"\nfolder = "a\\nb"', "folder has a line break"),
    ],
)
def test_mistakes_are_named(tmp_path, table, words):
    with pytest.raises(CytoscaleError, match=words):
        read(tmp_path, table)


def test_options_may_be_typed_as_in_a_job_script_or_a_manifest(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    table = "kind = 'slurm'\nmemory = '6Gi'\nwalltime = 02:30:00\npython = '~/bin/python'\n"
    table += "prologue = 'module load a'\ndirectives = '''\n#SBATCH --qos=long\n--nice\n'''"
    script = job_for(read(tmp_path, table).cluster, "tls://there:1", tmp_path, "job").job_script()
    header = {f"#SBATCH {line}" for line in ("--mem=6G", "-t 02:30:00", "--qos=long", "--nice")}
    assert header | {"module load a"} < set(script.splitlines())
    assert "\n/home/me/bin/python -m" in script


def test_the_command_line_wins(tmp_path):
    table = "Kind = 'SLURM'\nworkers = 9\nqueue = 'long'\nwait = 5"
    assert read(tmp_path, table, workers=3).cluster.workers == 3
    moved = read(tmp_path, table, scheduler="tls://there:1").cluster
    assert (moved.kind, moved.address, moved.wait) == (None, "tls://there:1", 5)


def test_the_operators_address_is_used_unless_the_study_chooses(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", "tls://given:8786")
    tables = ["", "workers = 2", "scheduler = 'tls://own:1'", "kind = 'threads'"]
    found = [read(tmp_path, table).cluster.address for table in tables]
    assert found == ["tls://given:8786", "tls://given:8786", "tls://own:1", None]


def test_a_studys_paths_may_be_urls_or_start_from_one(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(
        "store = 's3://a/store'\n[ingest]\ninput = 'fcs/x.csv'\n[export]\ndir = 's3://b/c'"
    )
    for base, start in [(None, tmp_path), (cytoscale.locations.location("s3://d/e"), "s3://d/e")]:
        store, _, (ingest, export, report) = read_study_file(study, {}, base)
        found = map(str, [store, ingest.inputs[0].input, export.dir, report.out])
        assert [*found] == [
            "s3://a/store",
            f"{start}/fcs/x.csv",
            "s3://b/c",
            f"{start}/report.html",
        ]


@pytest.mark.parametrize(
    ("options", "package", "module"),
    [
        ({"kind": "pbs"}, "dask_jobqueue.core", "jobqueue"),
        ({"kind": "kubernetes", "image": "a"}, "kr8s", "kubernetes"),
    ],
)
def test_an_absent_extra_is_named(monkeypatch, options, package, module):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"cytoscale.execution.clusters.{module}", raising=False)
    with (
        pytest.raises(CytoscaleError, match=f"pip install dask-{module}"),
        cytoscale.cluster(**options),
    ):
        pass
