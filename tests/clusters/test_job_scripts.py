"""What each kind of queue is asked for. The scripts' commands run under a real shell."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dask.config
import pytest

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.execution.clusters import site
from cytoscale.execution.clusters.job_scripts import ENDED, job_for
from cytoscale.execution.clusters.jobqueue import Jobs
from cytoscale.options.cluster import QUEUES, WITH_PARTITIONS, Cluster

pytestmark = pytest.mark.filterwarnings("ignore:OAR Job memory", "ignore:.* has been renamed to")


def job(folder, kind, **given):
    return job_for(Cluster.parse({"kind": kind, **given}), "tls://there:1", folder, "job-1")


def header(folder, kind, **given):
    lines = job(folder, kind, **given).job_script().splitlines()
    return [re.sub(r"^#\S+ ", "", line) for line in lines]


def at_site(kind, **settings):
    return dask.config.set({f"jobqueue.{kind}.{name}": value for name, value in settings.items()})


def run(folder, kind, **given):
    """Run a job with a stand-in for Python. Return its arguments, and the variable SEEN."""
    python = folder / "python"
    python.write_text(
        f"#!{sys.executable} -S\nimport json, os, sys\n"
        "print(json.dumps([sys.argv, os.environ.get('SEEN')]))"
    )
    python.chmod(0o700)
    script = job(folder, kind, python=str(python), **given).job_script()
    command = condor_command(script) if kind == "htcondor" else ["bash", "-c", script]
    subprocess.run(command, cwd=folder.parent, check=True)
    printed, last = (folder / "job-1.log").read_text().splitlines()
    assert last == ENDED
    return json.loads(printed)


def condor_command(script):
    """Read a submit file as HTCondor does: macros first, and then quotes that are doubled."""
    (quoted,) = re.findall(r"^Arguments = \"-c '(.*)'\"$", script, re.MULTILINE)
    quoted = re.sub(r"\$\((.*?)\)", lambda macro: "$" if macro[1] == "DOLLAR" else "", quoted)
    (shell,) = re.findall(r"^Executable = (.*)$", script, re.MULTILINE)
    return [shell, "-c", quoted.replace('""', '"').replace("''", "'")]


@pytest.mark.parametrize("kind", QUEUES)
def test_paths_reach_the_worker_as_they_are(kind, tmp_path):
    folder = tmp_path / 'a b\' "c" $(touch made) `touch made`; %s $HOME'
    folder.mkdir()
    arguments, _ = run(folder, kind)
    assert Path(arguments[arguments.index("--tls-key") + 1]) == folder / "tls.key"
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("kind", QUEUES)
def test_a_prologue_is_a_bash_script(kind, tmp_path):
    prologue = "# set up\n\nif [[ -n $(echo yes) ]]\nthen\n  export SEEN=yes # note\nfi\ntrue &"
    assert run(tmp_path, kind, prologue=prologue)[1] == "yes"


@pytest.mark.parametrize("kind", WITH_PARTITIONS)
def test_queue_account_and_time_are_asked_for(kind, tmp_path):
    asked = job(tmp_path, kind, queue="long", account="lab-7", walltime="1-02:30:00").job_header
    assert all(word in asked for word in ("long", "lab-7", "26:30"))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("slurm", ["--cpus-per-task=4", "--mem=8G", "-t 00:01:30"]),
        ("pbs", ["-l select=1:ncpus=4:mem=8192MB", "-S /bin/bash", "-V"]),
        ("moab", ["-l nodes=1:ppn=4,mem=8192mb", "-S /bin/bash", "-V"]),
        ("sge", ["-pe smp 4", "-l mem_free=2048M", "-S /bin/bash", "-V", "-l h_rt=00:01:30"]),
        ("lsf", ["-n 4", "-W 00:02"]),
        ("oar", ["-l /nodes=1/core=4,walltime=00:01:30"]),
        (
            "htcondor",
            [
                "MY.DaskWorkerCores = 4",
                f"MY.DaskWorkerMemory = {8 * 2**30}",
                "accounting_group = lab",
                "periodic_remove = (JobStatus == 2) && (time() - EnteredCurrentStatus > 90)",
            ],
        ),
    ],
)
def test_a_job_asks_for_what_its_worker_uses(kind, expected, tmp_path):
    asked = header(tmp_path, kind, cores=4, memory="8GiB", walltime="00:01:30", account="lab")
    assert set(expected) <= set(asked)


def test_sge_leaves_cores_and_memory_to_those_who_know_the_sites_names(tmp_path):
    with at_site("sge", resource_spec="h_vmem=3G"):
        asked = header(tmp_path, "sge", cores=4, directives=["-pe threaded 4"])
    assert [line for line in asked if re.match("-pe|-l .*mem", line)] == [
        "-l h_vmem=3G",
        "-pe threaded 4",
    ]
    assert not any(line.startswith("-pe") for line in header(tmp_path, "sge"))


@pytest.mark.parametrize("kind", QUEUES)
@pytest.mark.parametrize(
    "names",
    [
        ("job_extra_directives", "job_script_prologue", "worker_extra_args"),
        ("job_extra", "env_extra", "extra"),
    ],
)
def test_a_sites_lists_come_before_the_studys(kind, names, tmp_path):
    directives = {"site": "1"} if kind == "htcondor" else ["site = 1"]
    lists = [directives, ["export SEEN=site"], ["--lifetime", "55m"]]
    with at_site(kind, **dict(zip(names, lists, strict=True))):
        asked = header(tmp_path, kind, directives=["study = 1"])
        arguments, seen = run(tmp_path, kind, prologue=["SEEN+=,study"])
    assert asked.index("site = 1") < asked.index("study = 1")
    assert seen == "site,study"
    assert arguments.index("--lifetime") < arguments.index("--tls-key")


def test_a_sites_values_fill_in_what_the_study_leaves_out(tmp_path):
    settings = {"cores": 8, "memory": "20GiB", "walltime": "01:00:00", "python": "wrap python"}
    with at_site("slurm", queue="site", processes=4, **settings):
        filled = header(tmp_path, "slurm")
        chosen = header(tmp_path, "slurm", cores=1, memory="2GiB", walltime="04:00:00", queue="my")
    assert {"--cpus-per-task=8", "--mem=20G", "-t 01:00:00", "-p site"} <= set(filled)
    assert re.match("wrap python -m .* --nthreads 8 ", filled[-1])
    assert {"--cpus-per-task=1", "--mem=2G", "-t 04:00:00", "-p my"} <= set(chosen)
    with at_site("htcondor", disk="5GB"):
        assert "MY.DaskWorkerDisk = 5000000000" in header(tmp_path, "htcondor")
    with at_site("slurm", memory="lots"), pytest.raises(CytoscaleError, match="memory as 'lots'"):
        header(tmp_path, "slurm")


def test_half_an_hour_counts_only_if_the_site_itself_says_so(tmp_path, monkeypatch):
    assert "-t 04:00:00" in header(tmp_path, "slurm")
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__WALLTIME", "00:30:00")
    assert "-t 00:30:00" in header(tmp_path, "slurm")


def test_a_site_may_keep_the_queues_logs_and_skip_our_directives(tmp_path):
    with at_site("pbs", log_directory=str(tmp_path), job_directives_skip=["-V"]):
        asked = header(tmp_path, "pbs")
    assert [line for line in asked if line.startswith(("-o", "-V"))] == [f"-o {tmp_path}/"]
    with at_site("htcondor", job_directives_skip=["getenv", "RequestDisk"]):
        asked = header(tmp_path, "htcondor")
    assert not any(line.startswith(("getenv", "RequestDisk")) for line in asked)


def test_the_scheduler_listens_where_the_study_or_else_the_site_says():
    def address(**given):
        return site.scheduler_address(Cluster.parse({"kind": "pbs", **given}))

    assert address() == {}
    with at_site("pbs", interface="ib0"):
        assert address() == {"interface": "ib0"}
        with at_site("pbs", scheduler_options={"interface": "eth1"}):
            assert address() == {"interface": "eth1"}
            assert address(host="login") == {"host": "login"}


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Return a function that submits a job to a stand-in for a queue's command."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def submit(kind, answer):
        command = tmp_path / job(tmp_path, kind).submit_command.strip()
        command.write_text(f"#!/bin/sh\n{answer}")
        command.chmod(0o700)
        client = SimpleNamespace(scheduler=SimpleNamespace(address="tls://there:1"))
        jobs = Jobs(client, Cluster.parse({"kind": kind}), tmp_path)
        jobs.grow(1)
        return jobs.jobs["job-1"].job_id

    return submit


@pytest.mark.parametrize("kind", QUEUES)
@pytest.mark.parametrize("ending", [">&2; exit 255", "; exit 1", ""])
def test_a_refusal_shows_the_queues_reason(submit, kind, ending):
    with pytest.raises(CytoscaleError, match="refused the job: No such project\n"):
        submit(kind, f"echo No such project {ending}")


def test_lsf_reads_the_script_from_its_input_and_may_print_more_than_the_id(submit):
    answer = "grep -q '^#BSUB -J cytoscale' && echo 'Using 4096 MB. Job <77> is submitted.'"
    assert submit("lsf", answer) == "77"


def test_a_sites_request_that_overrules_the_study_is_noted(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Jobs, "grow", lambda *_: None)
    with (
        at_site("pbs", resource_spec="select=1:ncpus=1"),
        cytoscale.cluster("pbs", cores=8, host="127.0.0.1", folder=tmp_path),
    ):
        assert "Jobs ask for the resource-spec in jobqueue.yaml" in caplog.text
