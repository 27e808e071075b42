"""Run directories: saving, reproducing, and loading edited, corrupt or untrusted ones."""

import json
import pickle
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, ScriptedEnv, are_arrays_equal
from numpy.testing import assert_allclose

import tinygrad_pg as tg

FORMAT_1_RUN = ROOT / "tests" / "released" / "8363896" / "pendulum"
train_quietly = partial(tg.train, progress=False)
SMALL_BUDGET = {"steps": 1000, "eval_episodes": 2}


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(FORMAT_1_RUN, tmp_path / "run")


def edit_settings(run_directory, **changes):
    path = run_directory / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(run_directory, **changes):
    with np.load(run_directory / "weights.npz") as saved:
        arrays = dict(saved) | changes
    np.savez(run_directory / "weights.npz", **arrays)


def test_load_format_1_policy_matches_saved_parameters():
    run, saved = tg.load(FORMAT_1_RUN), np.load(FORMAT_1_RUN / "weights.npz")
    observation = np.array([0.6, -0.8, 1.5])
    x = (observation - saved["scaler.mean"]) / saved["scaler.std"]
    W0, b0, W1, b1 = (saved[f"policy.network.layers.{i}.{k}"] for i in (0, 1) for k in "Wb")
    action = run.agent.act(observation, greedy=True)
    assert_allclose(action, 2 * (np.tanh(x @ W0 + b0) @ W1 + b1), rtol=1e-5)
    assert_allclose(action, [0.09519669], rtol=1e-5)
    assert (run.status, run.settings.hidden) == ("not solved", (4,))
    assert run.history["steps"][-1] == run.steps


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_load_and_config_reproduce_run_exactly(env, tmp_path):
    run = train_quietly(env, "actor-critic", seed=3, lr=0.02, **SMALL_BUDGET)
    run.save(tmp_path / "a")
    tg.load(tmp_path / "a").save(tmp_path / "b")
    for other in (tg.load(tmp_path / "b"), train_quietly(config=tmp_path / "b")):
        assert other.settings == run.settings
        assert are_arrays_equal(other.model_state.state_dict(), run.model_state.state_dict())
        assert are_arrays_equal(other.history, run.history)
        assert other.score.mean == run.score.mean
    # Another algorithm keeps the overrides, and takes the other settings from its preset.
    expected = train_quietly(env, "reinforce", seed=3, lr=0.02, **SMALL_BUDGET)
    assert train_quietly(config=tmp_path / "a", algo="reinforce").settings == expected.settings


def test_config_applies_to_other_env_and_custom_components(tmp_path):
    train_quietly(
        "Pendulum-v1", "reinforce", lr=0.123, batch_episodes=2, out=tmp_path, **SMALL_BUDGET
    )
    for overrides in (
        {"env": "CartPole-v1"},
        {"policy": lambda spaces, rng: tg.GaussianPolicy(tg.Linear(3, 2, rng))},
        {"algo": "baseline", "critic": lambda spaces, rng: tg.ValueFunction(tg.Linear(3, 1, rng))},
    ):
        assert train_quietly(config=tmp_path, **overrides).settings.lr == 0.123
    (tmp_path / "inactive.json").write_text('{"algo": "reinforce", "critic_lr": 1}')
    with pytest.raises(ValueError, match="no effect"):
        train_quietly("CartPole-v1", config=tmp_path / "inactive.json")


def test_load_succeeds_after_two_updates_at_same_step(tmp_path):
    def yield_two_updates(setup):
        setup.collect()
        for _ in range(2):
            yield tg.Update(setup.envs.steps, setup.envs.take_returns(), 0, 0)

    run = train_quietly("CartPole-v1", trainer=yield_two_updates, out=tmp_path)
    assert tg.load(tmp_path).history["steps"].tolist() == [run.steps]


@pytest.mark.parametrize(
    "overrides", [{"initial_std": 2}, {"std_spread": 0.1}, {"bound_mean": False}]
)
def test_load_rejects_edited_gaussian_settings(overrides, tmp_path):
    train_quietly("Pendulum-v1", batch_episodes=1, out=tmp_path, **SMALL_BUDGET)
    edit_settings(tmp_path, **overrides)
    with pytest.raises(ValueError, match=f"trained with {next(iter(overrides))}"):
        tg.load(tmp_path)


def test_load_and_config_require_custom_components(tmp_path):
    def create_policy(spaces, rng):
        return tg.SoftmaxPolicy(tg.Linear(spaces.n_inputs, 2, rng))

    custom = {"env": ScriptedEnv, "policy": create_policy, "weights": tg.weights.td_error}
    run = train_quietly(out=tmp_path, **custom, **SMALL_BUDGET)
    for name in custom:
        others = {k: v for k, v in custom.items() if k != name}
        with pytest.raises(ValueError, match=f"a custom {name}"):
            if name == "weights":  # which only training needs
                train_quietly(config=tmp_path, **others)
            else:
                tg.load(tmp_path, **others)
    for other in tg.load(tmp_path, **custom), train_quietly(config=tmp_path, **custom):
        assert are_arrays_equal(other.model_state.state_dict(), run.model_state.state_dict())


def test_train_rejects_used_or_unwritable_directory_before_training(run_directory):
    original_files = {path: path.read_bytes() for path in run_directory.iterdir()}
    env = ScriptedEnv()
    for out in (
        run_directory,
        run_directory / "history.csv",
        run_directory / "history.csv" / "run",
    ):
        with pytest.raises(OSError, match="run"):
            train_quietly(lambda: env, textbook=True, max_episode_steps=9, out=out)
    with pytest.raises(FileExistsError):
        tg.load(run_directory).save(run_directory)
    assert not env.received_actions
    assert original_files == {path: path.read_bytes() for path in run_directory.iterdir()}


def test_only_one_concurrent_run_reserves_directory(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        jobs = [
            pool.submit(train_quietly, "CartPole-v1", seed=i, out=tmp_path, **SMALL_BUDGET)
            for i in range(4)
        ]
    (saved_run,) = (job.result() for job in jobs if not job.exception())
    assert are_arrays_equal(
        tg.load(tmp_path).model_state.state_dict(), saved_run.model_state.state_dict()
    )


@pytest.mark.slow
def test_full_disk_keeps_run_and_last_checkpoint(tmp_path, monkeypatch):
    writes = iter(range(4))  # the settings and the first checkpoint succeed

    def fail_after_four_writes(_):
        if next(writes, None) is None:
            raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fail_after_four_writes)
    with pytest.raises(tg.TrainingError, match="No space") as exc_info:
        train_quietly("CartPole-v1", out=tmp_path, **SMALL_BUDGET)
    assert exc_info.value.run.steps >= 1000
    assert tg.load(tmp_path).status == "unfinished"


@pytest.mark.parametrize("name", ["settings.json", "history.csv", "weights.npz", "result.json"])
@pytest.mark.parametrize("corruption", ["missing", "empty", "half", "huge", "binary"])
def test_load_error_names_corrupt_file(run_directory, name, corruption):
    path = run_directory / name
    if corruption == "missing":
        path.unlink()
    elif corruption == "binary":
        path.write_bytes(bytes(range(256)))
    else:
        with path.open("r+b") as file:
            file.truncate(
                {"empty": 0, "half": path.stat().st_size // 2, "huge": 300_000_000}[corruption]
            )
    with pytest.raises(ValueError, match=name):
        tg.load(run_directory)
    path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 3}, "format 3"),
        ({"activation": "relu"}, "trained with activation tanh"),
        ({"env": "CartPole-v1"}, "trained with env Pendulum-v1"),
        ({"hidden": [10**9]}, "hidden"),
        ({"crtic_lr": 1}, "did you mean 'critic_lr'"),
        ({"algo": "reinforce"}, "critic.* absent"),
    ],
)
def test_load_rejects_mismatched_settings(run_directory, overrides, message):
    edit_settings(run_directory, **overrides)
    with pytest.raises(ValueError, match=message):
        tg.load(run_directory)


@pytest.mark.parametrize(
    ("array", "message"), [([1.0], r"\(1,\).*\(3,\)"), ([1, np.nan, 1], "finite")]
)
def test_load_rejects_wrong_shape_or_non_finite_array(run_directory, array, message):
    edit_weights(run_directory, **{"scaler.mean": array})
    with pytest.raises(ValueError, match=message):
        tg.load(run_directory)


def test_load_does_not_unpickle(run_directory):
    class Payload:
        def __reduce__(self):
            return Path.touch, (run_directory / "ran",)

    edit_weights(run_directory, **{"scaler.mean": np.array([Payload()])})
    with pytest.raises(ValueError, match="allow_pickle=False"):
        tg.load(run_directory)
    (run_directory / "weights.npz").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(ValueError, match="zip"):
        tg.load(run_directory)
    assert not (run_directory / "ran").exists()


def test_load_does_not_import_saved_env_module(run_directory, tmp_path, monkeypatch):
    (tmp_path / "untrusted.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    edit_settings(run_directory, env="untrusted:Pendulum-v1")
    architecture = np.load(run_directory / "weights.npz")["acting"].item()
    edit_weights(run_directory, acting=architecture.replace("Pendulum", "untrusted:Pendulum"))
    for load_run in (tg.load, lambda path: train_quietly(config=path)):
        with pytest.raises(ValueError, match="imports no code"):
            load_run(run_directory)
    assert "untrusted" not in sys.modules


def test_load_rejects_oversized_uncompressed_weights(run_directory):
    archive = zipfile.ZipFile(
        run_directory / "weights.npz", "a", zipfile.ZIP_DEFLATED, compresslevel=1
    )
    with archive, archive.open("big.npy", "w") as member:
        for _ in range(201):
            member.write(bytes(10**6))
    with pytest.raises(ValueError, match="over the limit"):
        tg.load(run_directory)


def map_lines(transform):
    return lambda text: "\n".join(map(transform, text.splitlines()))


@pytest.mark.parametrize(
    "edit_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text + ",,,,,,,\n\n",
        lambda text: text.replace(",", ", ").upper(),
        lambda text: text.replace(",", ";").replace("\n1000;", "\n1000.0;"),
        lambda text: "\n".join([*text.splitlines()[:1], *text.splitlines()[:0:-1]]),
        map_lines(lambda line: ",".join(f'"{cell}"' for cell in ["note", *line.split(",")[::-1]])),
    ],
)
def test_load_accepts_reformatted_csv_and_json(run_directory, edit_text):
    history, settings = run_directory / "history.csv", run_directory / "settings.json"
    history.write_bytes(edit_text(history.read_text()).encode())
    settings.write_bytes(b"\xef\xbb\xbf" + settings.read_bytes().replace(b"\n", b"\r\n"))
    run, original = tg.load(run_directory), tg.load(FORMAT_1_RUN)
    assert are_arrays_equal(run.history, original.history)
    assert run.settings == original.settings


@pytest.mark.parametrize(
    ("name", "edit_text", "message"),
    [
        ("history.csv", lambda text: text.replace(",", ";").replace(".", ","), "line 2 .* return"),
        ("history.csv", lambda text: "My run\n" + text, "line 1 must be the header"),
        ("history.csv", lambda text: text.replace("\n1000,", "\n1.000,"), "line 2 has '1.000'"),
        ("history.csv", lambda text: "\n".join(text.splitlines()[:-1]), "rows are missing"),
        ("settings.json", lambda text: text.replace('"seed"', '"lr": 1, "seed"'), "twice"),
        ("settings.json", lambda text: text.replace("\n}", ",\n}"), "line"),
    ],
)
def test_load_error_explains_ambiguous_file(run_directory, name, edit_text, message):
    (run_directory / name).write_text(edit_text((run_directory / name).read_text()))
    with pytest.raises(ValueError, match=message):
        tg.load(run_directory)
