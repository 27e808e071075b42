"""`pytest` checks each function that you write. `pytest -m training` then trains with them all."""

from pathlib import Path

import pytest
from checks import CHECKS, grade_exercises, isolate_imports

EXERCISES_DIRECTORY = Path(__file__).parent
FUNCTIONS = sorted(CHECKS, key=lambda key: key[0])  # (exercise, function name), by exercise


@pytest.fixture(scope="session")
def source_directory(request):
    use_solutions = request.config.getoption("--solutions")
    return EXERCISES_DIRECTORY / "solutions" if use_solutions else EXERCISES_DIRECTORY


@pytest.fixture(scope="session")
def failures(source_directory):
    return grade_exercises(source_directory)


def report_result(request, file_name, name, failure_message):
    """Record the result for the final report, and fail the test unless the message is empty."""
    request.config.failures.setdefault(file_name, {})[name] = failure_message
    if failure_message:
        pytest.fail(failure_message, pytrace=False)


@pytest.mark.parametrize(("exercise", "function_name"), FUNCTIONS)
def test_function(exercise, function_name, failures, request):
    report_result(request, f"{exercise}.py", function_name, failures[exercise, function_name])


@pytest.mark.training
@pytest.mark.parametrize("algorithm", ["reinforce", "baseline", "actor-critic"])
def test_training(algorithm, source_directory, failures, request):
    unused_exercises = {"ex6_gaussian", "ex8_critic"} if algorithm == "reinforce" else set()
    failed_exercises = {exercise for (exercise, _), message in failures.items() if message}
    unfinished_files = [f"{name}.py" for name in sorted(failed_exercises - unused_exercises)]
    message = f"first finish {', '.join(unfinished_files)}" if unfinished_files else ""
    with isolate_imports(source_directory) as import_module:
        if not (message or import_module("train").train_until_solved(algorithm)):
            message = f"not solved. To see its progress, run python train.py {algorithm}"
    report_result(request, "train.py", algorithm, message)
