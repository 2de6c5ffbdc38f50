"""Ray runs in processes of its own, and in a network with only loopback where that can be had."""

import importlib.util
import ipaddress
import pickle
import re
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from glowpy.jobs.datasets import Dataset
from glowpy.jobs.job import read_job
from glowpy.jobs.learner import Learner
from glowpy.jobs.sharing import Shared, recipe_for
from tests.jobs.sample_jobs import (
    ENVIRONMENT,
    column,
    configure,
    make_noisy,
    write_points,
)

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs glowpy[ray]")

ISOLATED = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
CLUSTER_ENVIRONMENT = ENVIRONMENT | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
}

SABOTAGE = """
import os
import points

class Killing(points.Points):
    reads = 0

    def __getitem__(self, index):
        Killing.reads += 1
        if Killing.reads == int(os.environ.get("KILL_AT", 0)):
            import ray, psutil
            actors = [a for a in ray._private.state.actors().values() if a["State"] == "ALIVE"]
            pids = {actor["Address"]["NodeID"]: actor["Pid"] for actor in actors}
            (head,) = (n for n in ray.nodes() if "node:__internal_head__" in n["Resources"])
            del pids[head["NodeID"]]
            (worker,) = map(psutil.Process, pids.values())
            if "KILL_NODE" in os.environ:
                assert worker.parent().name() == "raylet"
                worker.parent().kill()
            worker.kill()
        return super().__getitem__(index)
"""


def isolation():
    can = (
        shutil.which("unshare") and not subprocess.run([*ISOLATED, "true"], check=False).returncode
    )
    return ISOLATED if can else []


def glowpy(line, prefix, environment):
    command = [*prefix, sys.executable, "-m", "glowpy", *line.split()]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


class TwoNodes:
    def __init__(self, process, is_isolated):
        self.address = process.stdout.readline().strip()
        assert self.address, "the cluster did not start"
        self._prefix = ["nsenter", "-n", "-t", str(process.pid)] if is_isolated else []

    def run(self, line, **variables):
        environment = CLUSTER_ENVIRONMENT | {name: str(x) for name, x in variables.items()}
        line += f" --address {self.address}"
        done = glowpy(line, self._prefix, environment)
        assert done.returncode == 0, done.stderr
        return done.stderr


@pytest.fixture
def cluster():
    prefix = isolation()
    command = [*prefix, sys.executable, "-m", "tests.jobs.two_nodes"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=CLUSTER_ENVIRONMENT, **pipes) as process:
        yield TwoNodes(process, bool(prefix))
        process.communicate()


@needs_ray
def test_two_nodes_give_one_workers_results_though_workers_die(cli, cluster):
    Path("more.py").write_text(SABOTAGE)
    configure(section="DEFAULT", dataset="more.py:Killing")
    configure(output="alone")
    assert cli.invoke("train job.ini").exit_code == 0
    configure(output="shared")
    assert "A worker died" in cluster.run("train job.ini --workers 2", KILL_AT=200)
    for file in "train.csv", "evaluate.csv":
        assert column(f"shared/{file}", "step").tolist() == column(f"alone/{file}", "step").tolist()
        np.testing.assert_allclose(column(f"shared/{file}"), column(f"alone/{file}"), rtol=1e-4)

    write_points(Path("test.txt"), 12_011, 4)
    cli.text("predict job.ini -o alone.npz")
    line = "predict job.ini -o shared.npz --workers 2"
    assert "A worker died" in cluster.run(line, KILL_AT=5000, KILL_NODE=1)
    assert Path("shared.npz").read_bytes() == Path("alone.npz").read_bytes()

    with Path("job.ini").open("a") as job:
        job.write("[Search]\nlearning_rate = 0.001..0.1 log\n")
    cluster.run("tune job.ini --trials 3 --workers 2")
    assert sorted(column("shared/search/trials.csv", "trial")) == [0, 1, 2]
    assert Path("shared/search/best/model.onnx").exists()


@needs_ray
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_ray_stays_on_loopback_and_keeps_finished_work(cli):
    assert cli.invoke("train job.ini").exit_code == 0
    write_points(Path("test.txt"), 3000, 4)
    cli.text("predict job.ini -o alone.npz")
    with Path("test.txt").open("a") as file:
        file.write("bad\n")
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    tracer = ["strace", "--seccomp-bpf", "-f", "-s", "0", "-o", "calls", "-e", calls]
    plain = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("RAY_")}
    done = glowpy("predict job.ini -o shared.npz --workers 2", [*isolation(), *tracer], plain)
    assert done.stderr.startswith("Error: line 3001 of test.txt"), done.stderr
    kept, expected = np.load("shared.partial.npz"), np.load("alone.npz")
    np.testing.assert_array_equal(kept["output"], expected["output"])

    trace = Path("calls").read_text()
    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', trace)
    addresses = {ipaddress.ip_address(text.removeprefix("::ffff:")) for text in found}
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses
    assert "htons(53)" not in trace


def test_an_address_where_no_head_answers_is_named(cli):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        error = cli.error(f"train job.ini --workers 2 --address {address}")
    assert f"no Ray head answers at {address}" in error


class InProcess:
    """Stands in for Ray's workers."""

    def __init__(self, recipe, count):
        self._worker, self.count = recipe(1), count

    def map(self, method, items, *shared):
        return (getattr(self._worker, method)(item, *shared) for item in items)


def test_parts_of_any_size_add_up_to_the_whole_batch(cli):
    configure(optimizer="sgd", momentum=0.9, clip_norm=0.5)
    job = read_job(Path("job.ini"))
    alone, sharing, data = Learner(job), Learner(job), Dataset(job, job.train)
    shared = Shared(sharing, InProcess(recipe_for(job), 3))
    for rows in range(7), range(7, 9), range(9, 16):
        assert shared.step(data.batch(rows)) == pytest.approx(alone.step(data.batch(rows)), 1e-5)
    for name, expected in alone.trainer.state().items():
        np.testing.assert_allclose(sharing.trainer.state()[name], expected, atol=1e-6)


def test_parts_have_their_own_dropout_and_share_their_statistics(cli):
    make_noisy()
    job = read_job(Path("job.ini"))
    alone, sharing = Learner(job), Learner(job)
    workers, batch = InProcess(recipe_for(job), 2), Dataset(job, job.train).batch(range(8))
    parts = workers.map("gradients", [(batch, 0), (batch, 1)], alone.network.weights())
    assert len({results["loss"] for results, _, _ in parts}) == 2

    alone.step(batch)
    Shared(sharing, workers).step(batch)
    (name,) = (name for name in alone.network.variables() if "mean" in name)
    assert alone.network.weights()[name].any()
    np.testing.assert_allclose(
        sharing.network.weights()[name], alone.network.weights()[name], atol=1e-6
    )


def test_a_worker_builds_the_network_with_none_of_our_files(cli, tmp_path):
    Path("more.py").write_text("from points import Network as Wide\n")
    configure(network="more.py:Wide")
    job = read_job(Path("job.ini"))
    learner, batch = Learner(job), Dataset(job, job.train).batch(range(5))
    message = pickle.dumps((recipe_for(job), batch, learner.network.weights()))
    for file in tmp_path.iterdir():
        file.unlink()
    script = (
        "import pickle, sys\nrecipe, *arguments = pickle.load(sys.stdin.buffer)\n"
        "print(recipe(1).evaluate(*arguments)['loss'])"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=message, env=ENVIRONMENT
    )
    assert float(printed) == learner.evaluate(batch)["loss"]
