"""The exercises' checks diagnose mistakes and accept correct code, and the solutions match."""

import ast
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, WINDOWS_PIPE
from student_answers import ALTERNATIVE_SOLUTIONS, MISTAKES

EXERCISES_DIRECTORY = ROOT / "demos" / "exercises"
SOLUTIONS_DIRECTORY = EXERCISES_DIRECTORY / "solutions"
FILE_NAMES = sorted(path.name for path in EXERCISES_DIRECTORY.glob("ex*.py"))


def read_text(path):
    return path.read_text(encoding="utf-8")


def parse_functions(source):
    """Return {name: normalized source} for each top-level function."""
    definitions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    return {definition.name: ast.unparse(definition) for definition in definitions}


# The file name and the solution of each function that the student implements, by function name.
STUB_FILE_NAMES = {
    name: file_name
    for file_name in FILE_NAMES
    for name, source in parse_functions(read_text(EXERCISES_DIRECTORY / file_name)).items()
    if "NotImplementedError" in source
}
SOLUTIONS = {
    name: source
    for file_name in FILE_NAMES
    for name, source in parse_functions(read_text(SOLUTIONS_DIRECTORY / file_name)).items()
    if name in STUB_FILE_NAMES
}


@pytest.fixture
def grader(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXERCISES_DIRECTORY)
    import checks

    # Both only save time: an infinite loop stops sooner, and each file is imported just once.
    monkeypatch.setattr(checks, "MAX_EXECUTED_LINES", 100_000)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def grade_function(name, source, base_directory):
        """Return {function name: message} for the failures, once `source` redefines `name`."""
        for file_name in FILE_NAMES:
            suffix = f"\n{source}" if file_name == STUB_FILE_NAMES[name] else ""
            (tmp_path / file_name).write_text(
                read_text(base_directory / file_name) + suffix, encoding="utf-8"
            )
        failures = checks.grade_exercises(tmp_path)
        return {
            function_name: message for (_, function_name), message in failures.items() if message
        }

    return grade_function


parametrize_mistakes = pytest.mark.parametrize(
    ("name", "correct_code", "wrong_code", "expected_message"),
    MISTAKES,
    ids=[name for name, *_ in MISTAKES],
)


@parametrize_mistakes
def test_grader_diagnoses_mistake_and_fails_only_that_function(
    name, correct_code, wrong_code, expected_message, grader
):
    assert SOLUTIONS[name].count(correct_code) == 1
    failures = grader(name, SOLUTIONS[name].replace(correct_code, wrong_code), SOLUTIONS_DIRECTORY)
    assert list(failures) == [name]
    assert expected_message in failures[name]


@parametrize_mistakes
def test_grader_diagnoses_mistake_when_other_functions_are_stubs(
    name, correct_code, wrong_code, expected_message, grader
):
    failures = grader(name, SOLUTIONS[name].replace(correct_code, wrong_code), EXERCISES_DIRECTORY)
    assert expected_message in failures[name]


def test_mistakes_cover_every_stub():
    assert {name for name, *_ in MISTAKES} == set(STUB_FILE_NAMES)


@pytest.mark.parametrize(
    "source", ALTERNATIVE_SOLUTIONS, ids=lambda source: next(iter(parse_functions(source)))
)
def test_grader_accepts_alternative_solution(source, grader):
    (name,) = parse_functions(source)
    assert name in STUB_FILE_NAMES
    assert grader(name, source, SOLUTIONS_DIRECTORY) == {}


@pytest.mark.parametrize("name", STUB_FILE_NAMES)
def test_grader_accepts_solution_when_other_functions_are_stubs(name, grader):
    failures = grader(name, SOLUTIONS[name], EXERCISES_DIRECTORY)
    assert failures == dict.fromkeys(set(STUB_FILE_NAMES) - {name}, "not implemented")


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_solution_differs_from_exercise_only_in_stubs_and_docstrings(file_name):
    def extract_given_code(path):
        tree = ast.parse(read_text(path))
        for node in ast.walk(tree):
            is_definition = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            if is_definition and ast.get_docstring(node):
                del node.body[0]
            if isinstance(node, ast.FunctionDef) and node.name in STUB_FILE_NAMES:
                node.body = [ast.Pass()]
        return ast.unparse(tree)

    expected = extract_given_code(EXERCISES_DIRECTORY / file_name)
    assert extract_given_code(SOLUTIONS_DIRECTORY / file_name) == expected


def test_student_library_imports_only_numpy_gymnasium_and_stdlib():
    allowed_modules = {"numpy", "gymnasium", "given", *sys.stdlib_module_names}
    allowed_modules |= {Path(file_name).stem for file_name in FILE_NAMES}
    support_paths = [EXERCISES_DIRECTORY / "given.py", EXERCISES_DIRECTORY / "train.py"]
    for path in [*SOLUTIONS_DIRECTORY.glob("*.py"), *support_paths]:
        imported_modules = re.findall(r"^(?:from|import) (\w+)", read_text(path), re.MULTILINE)
        assert set(imported_modules) <= allowed_modules


def test_pytest_reports_one_line_per_exercise_in_copy_without_solutions(tmp_path):
    student_directory = shutil.copytree(
        EXERCISES_DIRECTORY, tmp_path / "week 1", ignore=shutil.ignore_patterns("solutions")
    )
    shutil.copy(SOLUTIONS_DIRECTORY / "ex4_network.py", student_directory)
    (student_directory / "ex6_gaussian.py").write_text("def gaussian_sample(:\n")
    (student_directory / "ex5_softmax.py").write_text("import numpy\n", encoding="utf-16")
    command = [sys.executable, "-m", "pytest", student_directory]
    process = subprocess.run(command, cwd=tmp_path, **WINDOWS_PIPE)
    assert process.returncode == 1
    lines = process.stdout.splitlines()
    report = dict(line.split(None, 1) for line in lines if line.startswith("ex"))
    assert report.pop("ex6_gaussian.py").startswith("Syntax error: ")
    assert "(ex6_gaussian.py, line 1)" in " ".join(process.stdout.split())
    assert "null bytes" in report.pop("ex5_softmax.py")
    assert report.pop("ex4_network.py") == "passed"
    assert list(report.values()) == ["not implemented"] * 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug_number", "is_buggy_result", "is_fixed_result"),
    [
        (1, lambda squared_error: squared_error > 1, lambda squared_error: squared_error < 0.05),
        (2, lambda run: run.score.mean < 2, lambda run: run.score.mean > 4.5),
        (3, lambda run: run.score.mean < 100, lambda run: run.score.mean > 300),
    ],
    ids=["bug1", "bug2", "bug3"],
)
def test_bug_script_learns_only_after_documented_fix(
    bug_number, is_buggy_result, is_fixed_result, tmp_path
):
    diffs = re.findall(r"```diff\n- (.*)\n\+ (.*)\n", read_text(SOLUTIONS_DIRECTORY / "bugs.md"))
    wrong_code, correct_code = diffs[bug_number - 1]
    buggy_path = EXERCISES_DIRECTORY / "bugs" / f"bug{bug_number}.py"
    assert read_text(buggy_path).count(wrong_code) == 1
    fixed_path = tmp_path / buggy_path.name
    fixed_path.write_text(read_text(buggy_path).replace(wrong_code, correct_code), encoding="utf-8")
    assert is_buggy_result(runpy.run_path(str(buggy_path))["train"]())
    assert is_fixed_result(runpy.run_path(str(fixed_path))["train"]())
    process = subprocess.run([sys.executable, buggy_path], cwd=tmp_path, **WINDOWS_PIPE)
    assert process.stdout.startswith("The mean"), process.stderr
