"""Measure the wall time of each command and demo, as a whole process with default threads."""

import argparse
import tempfile
import time
from pathlib import Path

from common import run_python

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="run only the first five commands")
args = parser.parse_args()

demos_directory = Path(__file__).parent.parent
with tempfile.TemporaryDirectory() as output_directory:

    def build_command(line):
        arguments = [argument.replace("TMP", output_directory) for argument in line.split()]
        return ["-m", "tinygrad_pg", *arguments]

    compare = "compare Pendulum-v1 --steps 150000 --seeds 8"
    commands = {
        "import numpy, gymnasium": ["-c", "import numpy, gymnasium"],
        "import tinygrad_pg": ["-c", "import tinygrad_pg"],
        "--help": build_command("--help"),
        "audit": build_command("audit"),
        "explain": build_command("explain CartPole-v1"),
        "explain, with its page": build_command("explain Pendulum-v1 --out TMP/page.html"),
        "explain --update": build_command("explain Pendulum-v1 --update --out TMP/update.html"),
        "audit, sampled": build_command("audit --mdp corridor"),
        "import torch": ["-c", "import torch"],
        "train CartPole": build_command("train CartPole-v1 --out TMP/run"),
        "train CartPole, 256-256, 50k steps": build_command(
            "train CartPole-v1 --hidden 256,256 --steps 5e4 --out TMP/wide"
        ),
        "train Acrobot (not vectorized), 100k steps": build_command(
            "train Acrobot-v1 --steps 1e5 --out TMP/acrobot"
        ),
        "train CartPole, textbook actor-critic": build_command(
            "train CartPole-v1 --textbook --algo actor-critic --out TMP/textbook"
        ),
        "evaluate, 100 episodes": build_command("evaluate TMP/run"),
        "evaluate, 10,000 episodes": build_command("evaluate TMP/run --episodes 10000"),
        "plot": build_command("plot TMP/run"),
        "plot --policy": build_command("plot TMP/run --policy"),
        "play, as a GIF": build_command("play TMP/run --out TMP/play.gif"),
        "compare, 8 runs, 1 worker": build_command(f"{compare} --workers 1 --out TMP/one"),
        "compare, 8 runs, 2 workers": build_command(f"{compare} --workers 2 --out TMP/two"),
    }
    for name in ("minimal_reinforce", "shared_node", "score_functions", "triangle"):
        commands[f"{name}.py"] = [demos_directory / f"{name}.py"]
    for name in ("cartpole", "pendulum", "variance", "short_corridor"):
        commands[f"{name}.py"] = [demos_directory / f"{name}.py", "--out", output_directory]
    for path in sorted(demos_directory.glob("extensions/*.py")):
        commands[f"extensions/{path.name}"] = [path]

    for name, arguments in list(commands.items())[: 5 if args.quick else None]:
        start = time.perf_counter()
        run_python(*arguments, single_thread=False)
        print(f"{name:44}{time.perf_counter() - start:6.2f} s", flush=True)
