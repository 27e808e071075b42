"""What the benchmarks share: single-threaded subprocesses, timing, and a check for failed runs."""

import json
import os
import subprocess
import sys
import timeit

SINGLE_THREAD_ENVIRON = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}


def run_python(*arguments, single_thread=True):
    """Return the stdout of `python arguments`. Exit with its stderr if it fails."""
    environ = os.environ | (SINGLE_THREAD_ENVIRON if single_thread else {})
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=environ, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} exited with {process.returncode}:\n{process.stderr}")
    return process.stdout


def run_worker(script, *arguments):
    """Run `script --worker arguments`, and return the JSON value on its last line of stdout."""
    return json.loads(run_python(script, "--worker", *arguments).splitlines()[-1])


def measure_microseconds(f):
    """Return the time of one call of f: the minimum over 7 repetitions of about 50 ms each."""
    f()
    call_count = max(1, round(0.05 / timeit.timeit(f, number=1)))
    return min(timeit.repeat(f, number=call_count, repeat=7)) / call_count * 1e6


def exit_on_failure(comparison, allow_divergence=False):
    """Exit with an error if a run raised an exception. Divergence raises FloatingPointError."""
    for (label, seed), error in comparison.failures.items():
        if not (allow_divergence and "FloatingPointError" in error):
            raise SystemExit(f"error: variant {label!r}, seed {seed} {error}")
