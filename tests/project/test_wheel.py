"""The built wheel, installed as a user would install it."""

import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow


def test_wheel_works_with_only_required_dependencies(tmp_path):
    def run_command(*command):
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    bin_directory = tmp_path / "venv" / "bin"
    run_command(sys.executable, "-m", "venv", "venv")
    run_command(bin_directory / "pip", "wheel", "--no-deps", ROOT)
    run_command(bin_directory / "pip", "install", *tmp_path.glob("*.whl"))
    assert "seed 0: solved" in run_command(bin_directory / "tinygrad-pg", "train", "CartPole-v1")
    assert "unbiased" in run_command(bin_directory / "tinygrad-pg", "audit")
    assert "closed form" in run_command(bin_directory / "tinygrad-pg", "explain", "CartPole-v1")
    pages = "tinygrad_pg/diagnostics/pages/*"
    installed = {path.name for path in tmp_path.glob(f"venv/lib/*/site-packages/{pages}")}
    assert installed == {path.name for path in ROOT.glob(pages)} >= {"explain.html"}
