"""Adds the --solutions option, and ends pytest's output with a short report on each exercise."""

import textwrap

from checks import NOT_IMPLEMENTED


def pytest_addoption(parser):
    parser.addoption("--solutions", action="store_true", help="check solutions/, not your files")


def pytest_configure(config):
    config.failures = {}  # {file name: {function name: failure message, or "" if it passed}}


def pytest_terminal_summary(terminalreporter, config):
    for file_name, failures in config.failures.items():
        all_equal = len(set(failures.values())) == 1 and len(failures) > 1
        label = file_name
        for function_name, message in failures.items():
            text = ("" if all_equal else f"{function_name}: ") + (message or "passed")
            markup = {"green": not message, "red": message not in ("", NOT_IMPLEMENTED)}
            for line in textwrap.wrap(text, 79, subsequent_indent="    "):
                terminalreporter.write_line(f"{label:20}{line}", **markup)
                label = ""
            if all_equal:
                break
    # A pytest error comes from outside the student's code, so show its whole traceback.
    for report in terminalreporter.getreports("error"):
        terminalreporter.write_line(report.longreprtext)
