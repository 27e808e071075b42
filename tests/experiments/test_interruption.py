"""A run keeps its history and a recent policy despite signals, locked files and closed streams."""

import io
import itertools
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import ScriptedEnv, are_arrays_equal

import tinygrad_pg as tg
from tinygrad_pg.experiments import storage

COMMAND = [sys.executable, "-m", "tinygrad_pg"]
train_briefly = partial(tg.train, progress=False, steps=1500, eval_episodes=2)


def test_interrupt_before_first_episode_ends_saves_trained_policy(tmp_path):
    count = itertools.count()

    class ContinuingEnv(ScriptedEnv):
        def step(self, action):
            if next(count) == 8000:
                raise KeyboardInterrupt
            return self.get_observation(), float(action), False, False, {}

    train_briefly(
        ContinuingEnv, "actor-critic", lr=1e-3, steps=10**6, max_episode_steps=1000, out=tmp_path
    )
    run = tg.load(tmp_path, ContinuingEnv)
    assert (run.status, run.history["episodes"][-1]) == ("interrupted", 0)
    assert run.agent.policy(np.ones((1, 1))).probs().data[0, 1] > 0.9


@pytest.mark.parametrize("unlocked_after", [3, None])
@pytest.mark.slow
def test_train_continues_when_file_is_locked(unlocked_after, tmp_path, monkeypatch):
    attempts, replace = itertools.count(), Path.replace

    def replace_unless_locked(self, target):
        is_history = target == tmp_path / "run/history.csv"
        if is_history and 0 < next(attempts) < (unlocked_after or 10**9):
            raise PermissionError("another program has the file open")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr(
        sys.modules["tinygrad_pg.experiments.train"], "CHECKPOINT_INTERVAL_SECONDS", 0
    )
    run = train_briefly("CartPole-v1", steps=3000, out=tmp_path / "run")
    assert run.directory == tmp_path / ("run" if unlocked_after else "run-2")
    loaded = tg.load(run.directory)
    assert (loaded.steps >= 3000, loaded.status) == (True, "not solved")
    assert are_arrays_equal(loaded.model_state.state_dict(), run.model_state.state_dict())


def test_train_continues_when_stderr_is_closed(monkeypatch):
    closed = io.StringIO()
    closed.close()
    for stream in (closed, None):
        monkeypatch.setattr(sys, "stderr", stream)
        assert train_briefly("CartPole-v1", progress=True).steps >= 1500


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_second_signal_does_not_interrupt_final_save(signal_name, tmp_path, monkeypatch):
    signum, write_run = getattr(signal, signal_name), storage.write_run

    def raise_two_signals(setup):
        setup.collect()
        yield tg.Update(setup.envs.steps, setup.envs.take_returns(), 0, 0)
        monkeypatch.setattr(
            storage, "write_run", lambda *args: (signal.raise_signal(signum), write_run(*args))
        )
        signal.raise_signal(signum)

    # The CLI sets this handler for both signals.
    previous_handler = signal.signal(signum, signal.default_int_handler)
    try:
        train_briefly("CartPole-v1", trainer=raise_two_signals, out=tmp_path)
    except KeyboardInterrupt:
        pytest.fail("the second signal was not ignored")
    finally:
        assert signal.signal(signum, previous_handler) is signal.default_int_handler
    assert tg.load(tmp_path).status == "interrupted"


@pytest.mark.slow
def test_workers_exit_when_compare_is_killed(tmp_path):
    script = """
import os, time, tinygrad_pg as tg
def sleep_forever(setup):
    print("started", flush=True)
    time.sleep(600)
    yield
tg.compare("CartPole-v1", seeds=2, workers=2, trainer=sleep_forever)
"""
    popen_kwargs = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        "start_new_session": True,
    }
    with subprocess.Popen([sys.executable, "-c", script], **popen_kwargs) as process:
        try:
            output = b""
            while output.count(b"started") < 2:
                output += process.stdout.readline() or pytest.fail("no worker started")
            process.kill()
            process.communicate(timeout=60)  # which returns once no worker holds the pipe
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise


@pytest.mark.slow
@pytest.mark.parametrize("case_index", range(3))
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_cli_keeps_history_and_recent_policy_on_signal(signal_name, case_index, tmp_path):
    algo = ["reinforce", "baseline", "actor-critic"][case_index]
    args = ["train", "CartPole-v1", "--algo", algo, "--steps", "1e8", "--out", tmp_path, "--quiet"]
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*COMMAND, *args], preexec_fn=restore_sigint) as process:
        try:
            while not ((tmp_path / "result.json").exists() and tg.load(tmp_path).steps > 20_000):
                assert process.poll() is None
                time.sleep(0.1)
            time.sleep(np.random.default_rng(case_index).random())
            process.send_signal(getattr(signal, signal_name))
            exit_code = process.wait(60)
        finally:
            process.kill()
    saved = tg.load(tmp_path)
    assert (exit_code, saved.status) == (
        (-9, "unfinished") if signal_name == "SIGKILL" else (130, "interrupted")
    )
    assert saved.history["steps"][-1] > 20_000
    assert saved.evaluate(20).mean > 60  # an untrained policy scores about 22
