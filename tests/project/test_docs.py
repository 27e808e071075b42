"""The code, commands, links and tables in the README and the docs match the package."""

import re
import shlex
import subprocess
import sys
from glob import glob
from importlib.util import find_spec

import pytest
from helpers import ROOT, WINDOWS_PIPE

from tinygrad_pg.cli import create_parser, main, parse_setting
from tinygrad_pg.experiments.config import create_config
from tinygrad_pg.experiments.settings import ALGORITHMS, SETTING_FIELDS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SETTINGS_PAGE = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
# .ci/run only parses the commands for these envs. .ci/run-extended installs their packages.
OPTIONAL_ENV_PACKAGES = {"InvertedPendulum-v5": "mujoco", "LunarLander-v3": "Box2D"}
# A code block, and its output if a text block follows directly.
BLOCK = re.compile(r"```(python|sh)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


def find_code_blocks(page, language):
    matches = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (code, output) for block_language, code, output in matches if block_language == language
    ]


def make_page_param(page):
    is_slow = page.name != "README.md"
    return pytest.param(
        page, id=page.relative_to(ROOT).as_posix(), marks=[pytest.mark.dev] * is_slow
    )


@pytest.mark.parametrize(
    "page", [make_page_param(p) for p in PAGES if find_code_blocks(p, "python")]
)
def test_python_blocks_run_and_print_documented_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for i, (code, output) in enumerate(find_code_blocks(page, "python")):
        path = tmp_path / f"block{i}.py"
        path.write_text(code, encoding="utf-8")
        exec(compile(code, path, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not output or printed == output


@pytest.mark.dev
@pytest.mark.extended
@pytest.mark.parametrize("page", [make_page_param(p) for p in PAGES if find_code_blocks(p, "sh")])
def test_shell_blocks_run_and_print_documented_output(page, tmp_path, monkeypatch, capsys):
    """Training budgets are reduced. Demos, installation and CI have their own tests."""
    monkeypatch.chdir(tmp_path)
    for code, output in find_code_blocks(page, "sh"):
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program != "tinygrad-pg":
                scripts = re.findall(r"demos/\S+\.py", line)
                assert all((ROOT / script).exists() for script in scripts)
                assert scripts or re.search(r"venv|pytest|\.ci/run|pip install", line), line
                continue
            arguments = [match for word in arguments for match in glob(word) or [word]]
            args = vars(create_parser().parse_args(arguments))
            if (package := OPTIONAL_ENV_PACKAGES.get(args.get("env"))) and not find_spec(package):
                continue
            if arguments[0] in ("train", "compare") and not args.get("config"):
                budget = "--max-steps" if "max_steps" in args else "--steps"
                arguments += ["--episodes", "3"] if "episodes" in args else [budget, "500"]
                arguments += ["--eval-episodes", "2"]
            if arguments[0] == "compare":
                arguments += ["--seeds", "1", "--workers", "1"]
            assert main(arguments) == 0, line
        printed = capsys.readouterr().out
        assert not output or printed == output


def test_readme_example_runs_in_windows_pipe():
    code = find_code_blocks(ROOT / "README.md", "python")[0][0]
    process = subprocess.run([sys.executable, "-c", code], **WINDOWS_PIPE)
    assert process.stdout.count("[-0.483409  0.483409]") == 2, process.stderr


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "demos/exercises/README.md"], ids=lambda page: page.name
)
def test_links_and_test_names_resolve(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in get_anchors(target), anchor
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/*/*.py"))
    for test in re.findall(r"`(test_\w+)`", text):
        assert f"def {test}(" in sources, test


def test_settings_page_matches_declarations():
    for name, metadata in SETTING_FIELDS.items():
        assert f"| `{name}` | {metadata['help']} |" in SETTINGS_PAGE


def parse_defaults_row(label):
    (cell,) = re.findall(rf"^\| {label} \| (.*) \|$", SETTINGS_PAGE, re.MULTILINE) or [""]
    return {name: parse_setting(name, text) for name, text in re.findall(r"`(\w+)=(.*?)`", cell)}


@pytest.mark.parametrize(
    ("kind", "env", "overrides"),
    [
        ("network", "Pendulum-v1", {}),
        ("network", "CartPole-v1", {"optimizer": "sgd"}),
        ("linear", "Pendulum-v1", {"hidden": ()}),
        ("linear", "MountainCar-v0", {"bumps": (3, 3), "optimizer": "sgd"}),
        ("custom", "CartPole-v1", {"policy": print}),
        ("custom", "FrozenLake-v1", {"policy": print, "optimizer": "sgd"}),
        ("table", "FrozenLake-v1", {}),
        ("table", "FrozenLake-v1", {"optimizer": "sgd"}),
    ],
)
def test_settings_page_gives_every_default(kind, env, overrides):
    optimizer = "SGD" if "optimizer" in overrides else "SOAP or Adam"
    (cells,) = re.findall(rf"^\| {optimizer}, {kind} \| (.*) \|$", SETTINGS_PAGE, re.MULTILINE)
    presets = {algo: {"algo": algo} for algo in ALGORITHMS} | {"the step form": {"form": "step"}}
    for (label, preset), rates in zip(presets.items(), cells.split(" | "), strict=True):
        expected = dict(zip(("lr", "critic_lr"), map(float, rates.split(", ")), strict=False))
        for row in ("every run", label, f"a {kind}(?: policy)?", f"{env}, {label}"):
            expected |= parse_defaults_row(row)
        expected |= preset | overrides
        config_dict = create_config(env, preset | overrides).config_dict
        for name in SETTING_FIELDS.keys() & config_dict.keys() - {"solved_at"}:
            assert (config_dict[name] or None) == (expected.get(name) or None), (label, name)


@pytest.mark.parametrize(
    ("row", "env", "overrides"),
    [
        ("CartPole-v1", "CartPole-v1", {}),
        ("Pendulum-v1", "Pendulum-v1", {}),
        ("a table", "FrozenLake-v1", {}),
        ("`bumps` on another environment", "MountainCar-v0", {"bumps": (3, 3)}),
        ("a network", "MountainCar-v0", {}),
    ],
)
def test_textbook_page_matches_defaults(row, env, overrides):
    configs = [
        create_config(env, {"textbook": True, "algo": a} | overrides).config_dict
        for a in ALGORITHMS
    ]
    shared = ["bumps", "bump_width", "gamma"] if row == env else []
    cells = [str(configs[0][name]) for name in shared]
    cells += [", ".join(f"{d[k]:g}" for k in ("lr", "critic_lr") if k in d) for d in configs]
    text = (ROOT / "docs" / "textbook.md").read_text(encoding="utf-8")
    assert f"| {row} | {' | '.join(cells)} |" in text
