"""Benchmark ∇ Σ w·log π and Hessian-vector products against other libraries."""

import argparse
import json

import implementations
import numpy as np
from common import measure_microseconds, run_worker

# Each column's label, and the name of its factory function in implementations.py.
GRADIENT_FACTORIES = {
    "tg": "make_tg_gradient",
    "tg chunked": "make_tg_chunked_gradient",
    "PyTorch": "make_torch_gradient",
    "functional": "make_torch_functional_gradient",
    "autograd": "make_autograd_gradient",
    "JAX jit": "make_jax_gradient",
    "manual NumPy": "make_numpy_gradient",
}
HVP_FACTORIES = {"tg": "make_tg_hvp", "PyTorch": "make_torch_hvp"}


def measure_implementation(factory_name, head, batch_size, width):
    """Return the microseconds per call, and the flattened result."""
    problem = implementations.Problem(head, int(batch_size), int(width))
    f = getattr(implementations, factory_name)(problem)
    # PyTorch stores each weight matrix transposed.
    arrays = [np.asarray(g).T if "torch" in factory_name else np.asarray(g) for g in f()]
    return measure_microseconds(f), np.concatenate(arrays, axis=None).tolist()


def run_benchmark(title, factories, head, width, batch_sizes, round_count):
    print(f"\n{title}, {head} head, 4-{width}-{width}-2: µs, and speedup (×) over PyTorch\n")
    tg_labels = [label for label in factories if label.startswith("tg")]
    header = ["batch", *factories, *(f"{label} ×" for label in tg_labels)]
    print(*(f"{label:>12}" for label in header))
    for batch_size in batch_sizes:
        times, results = dict.fromkeys(factories, np.inf), {}
        for _ in range(round_count):  # interleaved, so that the machine's load affects all alike
            for label, factory_name in factories.items():
                time, results[label] = run_worker(__file__, factory_name, head, batch_size, width)
                times[label] = min(times[label], time)
        for label, result in results.items():
            error = np.linalg.norm(np.subtract(result, results["PyTorch"])) / np.linalg.norm(result)
            assert error < 1e-4, f"{label} differs from PyTorch, with relative error {error:.1e}"
        time_cells = (f"{time:12,.0f}" for time in times.values())
        speedup_cells = (f"{times['PyTorch'] / times[label]:12.2f}" for label in tg_labels)
        print(f"{batch_size:12,}", *time_cells, *speedup_cells, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64, 512, 4096, 40960])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only-pytorch", action="store_true", help="skip the other libraries")
    parser.add_argument("--worker", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(measure_implementation(*args.worker)))
    else:
        tg_and_torch = dict(list(GRADIENT_FACTORIES.items())[:3])
        factories = tg_and_torch if args.only_pytorch else GRADIENT_FACTORIES
        for head in ("softmax", "gaussian"):
            run_benchmark("Gradient", factories, head, 64, args.batches, args.rounds)
        batches = args.batches[:4]
        run_benchmark("Gradient", tg_and_torch, "softmax", 256, batches, args.rounds)
        run_benchmark("Hessian-vector product", HVP_FACTORIES, "softmax", 64, batches, args.rounds)
