"""The `tinygrad-pg` command."""

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from .comparison import compare
from .diagnostics.audit import audit
from .envs.mdp import BUILTIN_MDPS
from .experiments.explain_run import explain_first_step, explain_update
from .experiments.history import INTEGER_COLUMNS
from .experiments.run import load
from .experiments.settings import SETTING_FIELDS
from .experiments.terminal import print_to_stderr
from .experiments.train import execute_run
from .experiments.validation import format_suggestion
from .experiments.warm_start import resolve_config
from .plotting.learning_curves import plot
from .plotting.play import play
from .plotting.policy_plots import plot_policy

METAVARS = {int: "N", float: "X", tuple: "N,N", dict: "JSON"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\n")  # one line, without the usage text


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the output contains ∇ and π
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # save the run, as on Ctrl-C
    parser = create_parser()
    args, unknown_args = parser.parse_known_args(argv)
    if unknown_args:
        parser.error(f"unknown argument {unknown_args[0]}{format_hint(unknown_args[0], args)}")
    if ":" in (getattr(args, "env", None) or "") or (
        args.handler is run_explain_command and ":" in args.run
    ):
        sys.path.append("")  # the env is module:Id, and the module may be in the working directory
    try:
        exit_code = int(args.handler(args) or 0)
        print(end="", flush=True)
        return exit_code
    except BrokenPipeError:  # the reader exited, as `head` does. Commands write their files first
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 0
    except KeyboardInterrupt:
        print_to_stderr("interrupted")
        return 130
    except Exception as error:  # an environment can raise any exception
        message = f"{error!r}" if isinstance(error, LookupError | AssertionError) else str(error)
        print_to_stderr(" ".join(["error:", *message.split()]))
        return 1


def format_hint(argument: str, args: argparse.Namespace) -> str:
    """Return the suffix of the error message for an unknown argument."""
    if argument.lower() in ("true", "false"):
        return ": a boolean flag takes no value, so write --name or --no-name"
    if not argument.startswith("-"):
        return ": write layer sizes as 64,64 and seeds as 0-4"
    name = argument.lstrip("-").partition("=")[0]
    candidates = {*vars(args), *SETTING_FIELDS} - {name.replace("-", "_"), "handler"}
    return format_suggestion(name, sorted(candidates)).replace("_", "-")


def create_parser() -> Parser:
    parser = Parser(prog="tinygrad-pg", description="Policy gradients on a small autodiff engine.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: Callable[[argparse.Namespace], int | None]) -> Parser:
        summary = handler.__doc__
        command = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=handler)
        return command

    command = add_command("train", run_train_command)
    command.add_argument("env", nargs="?", help="a Gymnasium id, such as CartPole-v1, or module:Id")
    command.add_argument("--out", type=Path, help="a new run directory (default: one under runs/)")
    command.add_argument("--config", help="use the settings of this run directory or JSON file")
    command.add_argument("--quiet", action="store_true", help="hide the progress bar")
    add_setting_flags(command)

    command = add_command("evaluate", run_evaluate_command)
    command.add_argument("runs", nargs="+", metavar="RUN", help="run directories")
    add_run_flags(command, include_greedy=True)
    group = command.add_mutually_exclusive_group()
    group.add_argument("--episodes", type=int, default=100, help="episode count (default: 100)")
    group.add_argument(
        "--reset-seeds", type=parse_seed_range, help="one episode per seed in a range, such as 0-99"
    )

    command = add_command("play", run_play_command)
    command.add_argument("run", metavar="RUN", help="a run directory")
    add_run_flags(command, include_greedy=True)
    command.add_argument("--out", help="write a GIF to this path, instead of opening a window")

    command = add_command("plot", run_plot_command)
    command.add_argument("runs", nargs="+", metavar="RUN", help="run directories")
    command.add_argument(
        "--out", help="the image's path (default: COLUMN.png or policy.png, in the first RUN)"
    )
    group = command.add_mutually_exclusive_group()
    group.add_argument("--column", help="the history column to plot (default: return)")
    group.add_argument(
        "--policy",
        nargs="*",
        metavar="COORDINATE",
        help="plot one run's π and v̂, optionally over the named coordinates of the state",
    )
    command.add_argument("--against", choices=INTEGER_COLUMNS, help="the x-axis")
    add_run_flags(command, include_greedy=False)

    command = add_command("compare", run_compare_command)
    command.add_argument("env", help="a Gymnasium id, or module:Id")
    command.add_argument(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("SETTING", "VALUE"),
        help="train a variant for each value; repeat the flag for a grid of all combinations",
    )
    command.add_argument(
        "--seeds",
        type=parse_seed_range,
        default="5",
        help="a seed count (default: 5), or a range such as 10-19",
    )
    command.add_argument(
        "--out", type=Path, required=True, help="the output directory for the runs and the plot"
    )
    command.add_argument(
        "--workers", type=int, default=-1, help="process count (default: one per core)"
    )
    add_setting_flags(command, exclude="seed")

    command = add_command("explain", run_explain_command)
    command.add_argument(
        "run", metavar="ENV_OR_RUN", help="an env id for an untrained policy, or a run directory"
    )
    add_run_flags(command, include_greedy=False)
    command.add_argument("--out", help="also write an .html page or an .svg graph")
    command.add_argument("--update", action="store_true", help="show one update, from one episode")
    command.add_argument(
        "--lr", type=float, help="that update's learning rate (default: one with a visible effect)"
    )
    command.add_argument(
        "--hidden",
        type=partial(parse_setting, "hidden"),
        metavar="N,N",
        help="the untrained network's hidden layer sizes (default: 3)",
    )

    command = add_command("audit", run_audit_command)
    command.add_argument("--mdp", choices=BUILTIN_MDPS, default="tiny", help="the built-in MDP")
    command.add_argument("--gamma", type=float, help="override the MDP's discount factor")
    command.add_argument(
        "--samples", type=int, help="sample this many episodes, instead of enumerating them all"
    )
    command.add_argument("--seed", type=int, default=0, help="seeds the policy and the samples")
    return parser


def add_run_flags(parser: Parser, include_greedy: bool) -> None:
    parser.add_argument("--env", help="the run's env as module:Id, if a module must register it")
    parser.add_argument("--seed", type=int, default=0, help="seeds the initial states and actions")
    if include_greedy:
        parser.add_argument("--greedy", action="store_true", help="take π's mode, not a sample")


def add_setting_flags(parser: Parser, exclude: str = "") -> None:
    parser.add_argument(
        "--start-from",
        metavar="RUN",
        default=argparse.SUPPRESS,
        help="warm start from the env, settings, policy and critic in this run directory",
    )
    description = "Their defaults depend on the env and the algorithm: see docs/settings.md."
    group = parser.add_argument_group("settings", description)
    for name, field in SETTING_FIELDS.items():
        options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if field["value_type"] is not bool:
            metavar = "|".join(field["choices"]) or METAVARS[field["value_type"]]
            options = {"type": partial(parse_setting, name), "metavar": metavar}
        if name != exclude:
            flag = "--" + name.replace("_", "-")
            group.add_argument(flag, help=field["help"], default=argparse.SUPPRESS, **options)


def parse_setting(name: str, text: str) -> Any:
    """Return a setting's value. Invalid text is returned as is, for validation to reject."""
    value_type = SETTING_FIELDS[name]["value_type"] if name in SETTING_FIELDS else str
    token = text.strip().lower()
    try:
        if value_type is tuple:
            return () if token in ("", "none") else tuple(map(int, token.strip("[()]").split(",")))
        if token in ("none", "true", "false"):
            return {"none": None, "true": True, "false": False}[token]
        if value_type in (int, float):
            return int(token) if token.isdigit() else float(token)
        return json.loads(text) if value_type is dict else text
    except ValueError:
        return text


def parse_seed_range(text: str) -> range:
    """Return range(5) for "5", and range(10, 20) for "10-19"."""
    first, _, last = text.partition("-")
    try:
        return range(int(first), int(last) + 1) if last else range(int(first))
    except ValueError:  # argparse's default message would name this function
        raise argparse.ArgumentTypeError(
            f"must be a count such as 5 or a range such as 10-19, but is {text!r}"
        ) from None


def get_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that were passed as flags."""
    names = {*SETTING_FIELDS, "start_from"}
    return {name: value for name, value in vars(args).items() if name in names}


def run_train_command(args: argparse.Namespace) -> int:
    """Train a policy, and save the run."""
    config = resolve_config(args.env, get_overrides(args), args.config)
    name = f"{config.env}-{config.settings.algo}-seed{config.settings.seed}".replace("/", "-")
    run = execute_run(
        config, args.out or Path("runs", name), not args.quiet, add_suffix=not args.out
    )
    print(run)
    return 130 if run.status.startswith("interrupted") else 0


def run_evaluate_command(args: argparse.Namespace) -> None:
    """Evaluate saved runs on new episodes."""
    options = {"seed": args.seed, "greedy": args.greedy, "reset_seeds": args.reset_seeds}
    for directory in args.runs:
        print(f"{directory}: {load(directory, args.env).evaluate(args.episodes, **options)}")


def run_play_command(args: argparse.Namespace) -> None:
    """Render one episode of a saved run, in a window or as a GIF."""
    episode_return = play(load(args.run, args.env), args.out, args.seed, args.greedy)
    print(f"return {episode_return:.5g}" + (f", written to {args.out}" if args.out else ""))


def run_plot_command(args: argparse.Namespace) -> None:
    """Plot the learning curves of saved runs, or the policy of one."""
    if args.policy is None:
        path = args.out or Path(args.runs[0], f"{args.column or 'return'}.png")
        runs = {directory: directory for directory in args.runs}
        plot(runs, path, args.column, against=args.against)
    elif len(args.runs) > 1:
        raise ValueError(f"--policy plots one run at a time, but {len(args.runs)} were given")
    else:
        path = args.out or Path(args.runs[0], "policy.png")
        plot_policy(load(args.runs[0], args.env), path, args.policy or None, args.seed)
    print(f"written to {path}")


def run_compare_command(args: argparse.Namespace) -> int:
    """Train variants × seeds in parallel, and summarize them in a table and a plot."""
    overrides, vary = get_overrides(args), {}
    for flag, *values in args.vary:
        name = flag.replace("-", "_")
        if name in vary or name in overrides:
            raise ValueError(f"{name} is given twice. Pass it in one --vary, or as its own flag")
        vary[name] = [parse_setting(name, value) for value in values]
    result = compare(args.env, vary, args.seeds, out=args.out, workers=args.workers, **overrides)
    plot_path = args.out / "return.png"
    has_runs = any(result.runs.values())
    if has_runs:
        result.plot(plot_path)
    print(f"{result}\nlearning curves in {plot_path}" if has_runs else result)
    return 1 if result.failures else 0


def run_explain_command(args: argparse.Namespace) -> None:
    """Show how autodiff computes ∇log π(a|s), or how one update changes π."""
    if args.lr is not None and not args.update:
        raise ValueError("--lr is the learning rate of an update, so it needs --update")
    source = load(args.run, args.env) if Path(args.run).exists() else args.run
    explain = partial(explain_update, lr=args.lr) if args.update else explain_first_step
    explanation = explain(source, seed=args.seed, hidden=args.hidden)
    if args.out:
        explanation.save(args.out)
    print(f"{explanation}\n\nwritten to {args.out}" if args.out else explanation)


def run_audit_command(args: argparse.Namespace) -> None:
    """Compare gradient estimators with the exact ∇J of a small MDP."""
    create_mdp = BUILTIN_MDPS[args.mdp]
    mdp = create_mdp() if args.gamma is None else create_mdp(args.gamma)
    print(audit(mdp=mdp, samples=args.samples, seed=args.seed))
