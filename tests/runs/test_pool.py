import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import pricing
from pricing.methods.registry import METHODS
from pricing.methods.run_config import RunConfig
from pricing.runs import pool as pool_module
from pricing.runs.pool import Pool
from pricing.runs.training_progress import train_with_progress
from pricing.utils.compute_budget import INTERACTIVE_BUDGET

ENV4 = pricing.load_scenario("env4")


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRICING_CACHE", str(tmp_path_factory.mktemp("cache")))
        worker_pool = Pool()
        yield worker_pool
    for process in worker_pool.processes:
        process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def submit_training(pool, episodes, method="ppo"):
    return pool.submit(train_with_progress, METHODS[method], ENV4, RunConfig(episodes, 1, INTERACTIVE_BUDGET))


@pytest.mark.slow
def test_concurrent_trainings_are_deterministic_and_cached(pool):
    jobs = [submit_training(pool, 600), submit_training(pool, 600)]
    wait_until(lambda: not any(job.is_active for job in jobs))
    expected = pricing.run(ENV4, "ppo", 600, 1)
    for job in jobs:
        np.testing.assert_array_equal(job.result.stored.agent.layers[0].weight, expected.policy.layers[0].weight)
        assert job.result.curve[-1].reward == pytest.approx(expected.evaluation.expected_reward)
    cached_job = submit_training(pool, 600)
    wait_until(lambda: not cached_job.is_active)
    assert not cached_job.events and len(cached_job.result.curve) == len(jobs[0].result.curve) > 10


@pytest.mark.slow
def test_stop_returns_partially_trained_agent_without_caching(pool):
    for _ in range(2):
        job = submit_training(pool, 400_000, "a2c")
        wait_until(lambda job=job: len(job.events) > 1)
        job.stop()
        wait_until(lambda job=job: not job.is_active)
        assert job.result.stopped and 0 < job.result.stored.description.episodes_used < 400_000


@pytest.mark.slow
def test_killed_worker_reports_error_and_is_replaced(pool):
    job = submit_training(pool, 400_000)
    wait_until(lambda: job.events)
    for process in list(pool.processes):
        process.kill()
        process.wait()
    wait_until(lambda: not job.is_active)
    next_job = submit_training(pool, 50)
    wait_until(lambda: not next_job.is_active)
    assert "died" in job.error and next_job.result


def test_worker_exits_when_server_is_killed():
    script = (
        "import time; from pricing.runs.pool import Pool; pool = Pool(1); job = pool.submit(bool)\n"
        "while job.is_active: time.sleep(0.02)\n"
        "print(pool.processes[0].pid, flush=True); time.sleep(99)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        worker = psutil.Process(int(server.stdout.readline()))
        server.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
@pytest.mark.parametrize("checkpoint_count", [1, 2])
def test_stop_terminates_unresponsive_job_and_keeps_last_checkpoint(pool, checkpoint_count):
    # Between two checkpoints, this training run spends seconds inside one rollout.
    config = RunConfig(625_000, 1, INTERACTIVE_BUDGET, {"n_steps": 10_000, "environments": 32})
    job = pool.submit(train_with_progress, METHODS["a2c-paper"], ENV4, config)
    wait_until(lambda: len(list(filter(None, job.events))) >= checkpoint_count)
    job.stop()
    wait_until(lambda: not job.is_active)
    assert job.state == "done" and (job.result is None) == (checkpoint_count == 1)
    assert checkpoint_count == 1 or (job.result.stopped and job.result.stored.description.episodes_used >= 32_000)


@pytest.mark.slow
def test_stopped_job_frees_queue_slot_and_orphaned_job_is_preempted(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "MAX_QUEUED_JOBS", 2)
    monkeypatch.setattr(pool_module, "ORPHAN_TIMEOUT_SECONDS", 0.3)
    is_client_connected = [True]
    long_config = RunConfig(500_000, 1, INTERACTIVE_BUDGET)
    running_jobs = [
        pool.submit(train_with_progress, METHODS["a2c"], ENV4, long_config, is_awaited=lambda: is_client_connected[0])
        for _ in range(2)
    ]
    wait_until(lambda: all(job.events for job in running_jobs))
    queued_jobs = [submit_training(pool, 50), submit_training(pool, 60)]
    with pytest.raises(pricing.InputError, match="Too many runs"):
        submit_training(pool, 70)
    for job in queued_jobs:
        job.stop()
    is_client_connected[0] = False
    wait_until(lambda: all(job.is_orphaned for job in running_jobs))
    assert all(job.is_active for job in running_jobs)
    new_job = submit_training(pool, 70)
    wait_until(lambda: not new_job.is_active)
    assert new_job.result and sorted(job.was_preempted for job in running_jobs) == [False, True]
    for job in running_jobs:
        job.stop()
    wait_until(lambda: not any(job.is_active for job in running_jobs))
    # On a loaded machine, a job can reach the stop timeout before its first checkpoint, and then has no result.
    assert all(job.state == "done" and (job.result is None or job.result.stopped) for job in running_jobs)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_worker_stdin_is_redirected_to_devnull(pool):
    job = submit_training(pool, 30)
    wait_until(lambda: not job.is_active)
    wait_until(lambda: {os.readlink(f"/proc/{process.pid}/fd/0") for process in pool.processes} == {os.devnull})
    assert job.result


def test_worker_starts_on_demand_is_reused_and_exits_when_idle(monkeypatch):
    pool = Pool()
    assert not pool.processes
    for _ in range(2):
        job = pool.submit(bool)
        wait_until(lambda job=job: job.result and pool._idle_workers)
    (process,) = pool.processes
    monkeypatch.setattr(pool_module, "IDLE_TIMEOUT_SECONDS", 0.1)
    wait_until(lambda: not pool.processes)
    assert process.poll() is not None
    job = pool.submit(bool)
    wait_until(lambda: job.result and not pool.processes)
