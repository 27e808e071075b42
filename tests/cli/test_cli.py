"""The command-line interface."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT
from PIL import Image

import tinygrad_pg as tg
from tinygrad_pg.cli import main
from tinygrad_pg.experiments.settings import SETTING_FIELDS

COMMAND = [sys.executable, "-m", "tinygrad_pg"]


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function from a command line to (exit code, stdout, stderr), run in tmp_path."""
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        try:
            exit_code = main(shlex.split(line))
        except SystemExit as error:
            exit_code = error.code
        return exit_code, *capsys.readouterr()

    return run_command


@pytest.mark.slow
def test_cli_commands_accept_run_directory_from_train(run_cli):
    line = "train CartPole-v1 --steps 1e3 --hidden 8,4 --no-standardize --lr .02"
    assert "not solved" in run_cli(line)[1]
    directory = "runs/CartPole-v1-baseline-seed0"
    assert f"saved in {directory}-2" in run_cli(line)[1].replace("\\", "/")
    settings = tg.load(directory).settings
    assert (settings.steps, settings.hidden) == (1000, (8, 4))
    assert (settings.standardize, settings.lr) == (False, 0.02)

    _, stdout, _ = run_cli(f"evaluate {directory} --reset-seeds 0-3 --greedy")
    assert "over 4 episodes (greedy" in stdout
    assert run_cli(f"plot {directory} {directory}-2 --column entropy")[0] == 0
    assert Image.open(f"{directory}/entropy.png").width > 500
    _, stdout, _ = run_cli(f"play {directory} --out a.gif")
    assert stdout.split(",")[0] == run_cli(f"play {directory}")[1].strip()
    assert Image.open("a.gif").n_frames > 3
    assert "finite differences" in run_cli(f"explain {directory} --out a.html")[1]
    assert "<svg" in Path("a.html").read_text(encoding="utf-8")
    _, stdout, _ = run_cli(f"explain {directory} --update")
    assert "The critic v̂ is the run's own" in " ".join(stdout.split())
    assert run_cli(f"plot {directory} --policy position angular-speed")[0] == 0
    assert Image.open(f"{directory}/policy.png").width > 500
    assert "has its own network" in run_cli(f"explain {directory} --hidden 4")[2]


def test_cli_runs_compare_explain_and_audit(run_cli):
    exit_code, stdout, _ = run_cli(
        "compare CartPole-v1 --vary gamma-t true false --seeds 2 --steps 300 --workers 1 --out c"
    )
    assert (exit_code, "gamma_t=False" in stdout, Path("c/return.png").exists()) == (0, True, True)
    for line in ("explain Pendulum-v1 --seed 1", "explain CartPole-v1", "audit"):
        exit_code, stdout, _ = run_cli(line)
        assert exit_code == 0
        assert max(map(len, stdout.splitlines())) <= 80


@pytest.mark.usefixtures("register")  # restores the registry
def test_cli_imports_env_module_from_working_directory(run_cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("my_env.py").write_text(
        "import gymnasium, helpers\ngymnasium.register('My-v0', helpers.ScriptedEnv)"
    )
    assert run_cli("train my_env:My-v0 --steps 10 --out r")[0] == 0
    assert "my_env" not in Path("r/settings.json").read_text()


def test_cli_train_help_lists_every_setting(run_cli):
    help_text = "".join(run_cli("train --help")[1].split())
    for name, field in SETTING_FIELDS.items():
        assert f"--{name.replace('_', '-')}" in help_text
        assert "".join(field["help"].split()) in help_text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train CartPol-v1", "CartPole"),
        ("train", "name an environment"),
        ("train CartPole-v1 --lr -1", "lr must be"),
        ("train CartPole-v1 --lr 0,01", "lr must be a finite number"),
        ("train CartPole-v1 --gamma nan", "finite"),
        ("train CartPole-v1 --standardise", "did you mean 'standardize'"),
        ("train CartPole-v1 --env-kwargs '{\"x\": 1}'", "'x'"),
        ("compare CartPole-v1 --vary gama 1 --out c", "did you mean 'gamma'"),
        ("train CartPole-v1 --standardize false", "--no-name"),
        ("train CartPole-v1 --learning-rate 1", "did you mean 'lr'"),
        ("compare CartPole-v1 --seed 1 --out c", "did you mean 'seeds'"),
        ("compare CartPole-v1 --seeds x --out c", "--seeds: must be a count"),
        ("evaluate nowhere", "not a run directory"),
        ("play .", "settings.json is missing"),
        ("explain CartPole-v1 --update --out a.svg", "end in .html"),
        ("explain CartPole-v1 --lr 0.1", "needs --update"),
        ("explain CartPole-v1 --update --lr -1", "positive"),
        ("explain CartPole-v1 --hidden 0", "hidden must be from 1"),
        ("plot a b --policy", "one run at a time"),
        ("explain CartPole-v1 --out a.pdf", ".html or .svg"),
    ],
)
def test_cli_prints_one_line_error_and_writes_no_file(run_cli, line, message):
    exit_code, _, stderr = run_cli(line)
    assert exit_code != 0
    assert stderr.count("\n") == 1
    assert message in stderr
    assert not list(Path().iterdir())


def test_cli_names_lab_extra_when_matplotlib_is_missing(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    run_directory = ROOT / "tests/released/8363896/pendulum"
    assert '".[lab]"' in run_cli(f"plot '{run_directory}' --out a.png")[2]


def test_cli_import_loads_no_optional_package_and_leaves_environ_unchanged():
    script = (
        "import os, sys, gymnasium; environ = dict(os.environ); import tinygrad_pg.cli\n"
        "optional = {'matplotlib', 'pygame', 'pygraphviz', 'joblib', 'PIL', 'torch'}\n"
        "print(optional & set(sys.modules), environ == dict(os.environ))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set() True\n"


@pytest.mark.slow
def test_cli_train_is_reproducible_across_processes(tmp_path):
    for name in "ab":
        line = ["train", "Acrobot-v1", "--algo", "actor-critic", "--steps", "600", "--copies", "3"]
        options = ["--max-episode-steps", "20", "--out", tmp_path / name]
        subprocess.run([*COMMAND, *line, *options], check=True, capture_output=True)
    assert (tmp_path / "a/history.csv").read_text() == (tmp_path / "b/history.csv").read_text()


@pytest.mark.parametrize("line", ["explain CartPole-v1 --out p.html", "audit"])
def test_cli_exits_zero_on_broken_pipe(line, tmp_path):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = subprocess.run(
        [*COMMAND, *line.split()], cwd=tmp_path, stdout=write_fd, stderr=subprocess.PIPE
    )
    os.close(write_fd)
    assert (process.returncode, b"pipe" in process.stderr.lower()) == (0, False)
    assert (tmp_path / "p.html").exists() == ("p.html" in line)


def test_cli_shows_progress_bar_only_on_tty(run_cli, monkeypatch):
    assert run_cli("train CartPole-v1 --steps 100")[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\r" in run_cli("train CartPole-v1 --steps 100")[2]
