"""Every demo runs and prints correct results, and the extensions implement their equations."""

import ast
import re
import runpy
import subprocess
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, WINDOWS_PIPE, ScriptedEnv
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.experiments.settings import ALGORITHMS

DEMOS_DIRECTORY = ROOT / "demos"
# These are imported or started by other benchmarks.
HELPER_SCRIPTS = {
    "benchmarks/common.py",
    "benchmarks/implementations.py",
    "benchmarks/sb3_ppo.py",
    "benchmarks/tasks.py",
}
REWARD_THRESHOLDS = {"CartPole-v1": 475, "Pendulum-v1": -200}
RETURN_BOUNDS = {"CartPole-v1": (8, 500), "Pendulum-v1": (-3300, 0)}
NUMBER_PATTERN = r"(?<![\w.])-?(?:\d[\d,]*\.?\d*(?:e[+-]\d+)?|nan\b|inf\b)"


@pytest.fixture
def run_demo(tmp_path):
    def run_script(command_line, expected_files=()):
        """Return the script's stdout and stderr, and check its exit code and its files in out/."""
        script, *arguments = command_line.split()
        command = [sys.executable, DEMOS_DIRECTORY / script, *arguments]
        process = subprocess.run(command, cwd=tmp_path, **WINDOWS_PIPE)
        assert process.returncode == 0, process.stdout + process.stderr
        assert {path.name for path in tmp_path.glob("out/*")} == set(expected_files)
        # Restore the characters that were escaped because cp1252 cannot encode them.
        output = process.stdout + process.stderr
        return re.sub(r"\\u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), output)

    return run_script


def parse_numbers(text):
    return [float(number.replace(",", "")) for number in re.findall(NUMBER_PATTERN, text)]


def parse_rows(output, prefix):
    """Return, for each line that starts with the regex `prefix`, the numbers that follow it."""
    matches = list(re.finditer(rf"^ *(?:{prefix})(?P<rest>.*)", output, re.MULTILINE))
    assert matches, f"no line starts with {prefix!r} in:\n{output}"
    return [parse_numbers(match["rest"]) for match in matches]


def check_ablation(output, env_id, variant_count, seed_count):
    """Check a printed Comparison, and return each variant's (median score, solved count)."""
    assert "failed" not in output
    scores, _, _, solved_counts, run_counts, *_ = np.transpose(parse_rows(output, r"\d\. .*?  "))
    min_return, max_return = RETURN_BOUNDS[env_id]
    assert run_counts.tolist() == [seed_count] * variant_count
    assert np.all((min_return <= scores) & (scores <= max_return)), output
    return scores, solved_counts


def check_solved(output, env_ids):
    """Check that the output has one printed Run for each env, and that each is solved."""
    statuses = re.findall(r"^(\S+), \S+, seed 0: (solved|.*)", output, re.MULTILINE)
    assert statuses == [(env_id, "solved") for env_id in env_ids]
    for env_id, (score, *_) in zip(env_ids, parse_rows(output, "score "), strict=True):
        assert score >= REWARD_THRESHOLDS[env_id]


def test_every_demo_script_has_a_test():
    source = Path(__file__).read_text(encoding="utf-8")
    tested = set(re.findall(r'run_demo\(\s*"([\w/]+\.py)', source))
    scripts = {p.relative_to(DEMOS_DIRECTORY).as_posix() for p in DEMOS_DIRECTORY.rglob("*.py")}
    assert tested | HELPER_SCRIPTS == {x for x in scripts if not x.startswith("exercises/")}


# The ablations


def test_cartpole_demo_scores_every_variant(run_demo):
    files = ["CartPole-v1.png", "CartPole-v1.gif"]
    output = run_demo("cartpole.py --seeds 1 --max-steps 300", files)
    check_ablation(output, "CartPole-v1", variant_count=5, seed_count=1)


@pytest.mark.slow
def test_cartpole_demo_solves_with_the_variants_documented_to_always_solve(run_demo):
    output = run_demo("cartpole.py --seeds 2", ["CartPole-v1.png", "CartPole-v1.gif"])
    scores, solved_counts = check_ablation(output, "CartPole-v1", variant_count=5, seed_count=2)
    # Variants 2, 3 and 5, for which docs/experiments.md reports "5 of 5" on seeds 0 to 4.
    indices = [1, 2, 4]
    assert solved_counts[indices].tolist() == [2, 2, 2], output
    assert scores[indices].min() >= REWARD_THRESHOLDS["CartPole-v1"]


@pytest.mark.slow
def test_pendulum_demo_scores_every_variant(run_demo):
    files = ["Pendulum-v1.png", "Pendulum-v1.gif"]
    output = run_demo("pendulum.py --seeds 2 --max-steps 500", files)
    check_ablation(output, "Pendulum-v1", variant_count=5, seed_count=2)


@pytest.mark.slow
def test_textbook_ablation_scores_every_variant(run_demo):
    output = run_demo("textbook_ladder.py --seeds 2 --max-steps 300", ["CartPole-v1-textbook.png"])
    check_ablation(output, "CartPole-v1", variant_count=4, seed_count=2)


@pytest.fixture
def run_with_fault(tmp_path, monkeypatch):
    compare = tg.compare

    def run_script(command_line, error):
        """Run the script in this process, with each `compare` reduced to two seeds of one step.

        The first run, and only that run, raises `error`.
        """
        pending_errors = [error]

        def train_or_raise(setup):
            if pending_errors:
                raise pending_errors.pop()
            setup.envs.reset()
            setup.envs.step(setup.policy(setup.envs.states).sample(setup.rng))
            yield tg.Update(setup.envs.steps, [0.0], 0.0, 0.0)

        def compare_with_fault(env, vary=None, seeds=None, **settings):
            settings |= {"trainer": train_or_raise, "eval_episodes": 2, "progress": False}
            return compare(env, vary, 2, workers=1, **settings)

        script, *arguments = command_line.split()
        path = DEMOS_DIRECTORY / script
        monkeypatch.setattr(tg, "compare", compare_with_fault)
        monkeypatch.setattr(sys, "argv", [str(path), *arguments])
        monkeypatch.syspath_prepend(path.parent)
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(path), run_name="__main__")

    return run_script


@pytest.mark.parametrize(
    "script",
    [
        "cartpole.py",
        pytest.param("pendulum.py", marks=pytest.mark.slow),
        pytest.param("textbook_ladder.py", marks=pytest.mark.slow),
        pytest.param("benchmarks/learning.py solve", marks=pytest.mark.extended),
        pytest.param("benchmarks/rungs.py", marks=pytest.mark.extended),
        pytest.param("benchmarks/textbook.py", marks=pytest.mark.extended),
    ],
)
def test_demo_exits_nonzero_if_one_run_raises(script, run_with_fault):
    with pytest.raises(SystemExit, match=r"^error: .*failed"):
        run_with_fault(script, KeyError("injected"))


@pytest.mark.slow
def test_textbook_ablation_reports_divergence_and_still_plots(run_with_fault, tmp_path, capsys):
    run_with_fault("textbook_ladder.py", FloatingPointError("injected"))
    assert "seed 0: failed: FloatingPointError: injected" in capsys.readouterr().out
    assert (tmp_path / "out" / "CartPole-v1-textbook.png").exists()


# The lessons


@pytest.mark.slow
def test_minimal_reinforce_reaches_the_maximum_return(run_demo):
    output = run_demo("minimal_reinforce.py")
    mean_returns = np.ravel(parse_rows(output, r"update +\d+: mean return"))
    assert mean_returns[0] < 50 and mean_returns[-1] == 500
    assert "solved: every episode" in output


def test_shared_node_prints_the_gradient_for_each_order(run_demo):
    output = run_demo("shared_node.py")
    assert parse_rows(output, "Forward pass:") == [[2, 4, 16, 20]]
    assert parse_rows(output, "Calculus:.*=") == [[36]]
    assert parse_rows(output, "In the order y, u, h:") == [[9, 36]]
    assert parse_rows(output, "In the order y, h, u:") == [[1, 4]]
    assert parse_rows(output, "∂y/∂x  ") == [[36]]  # the result of tg.explain


def test_score_functions_prints_the_closed_forms_and_both_pitfalls(run_demo):
    output = run_demo("score_functions.py")
    expected = [[-0.66524, 0.75527, -0.09003], [0.25, 4], [-0.75, 3], [0.75, -3], [0.625, 2.5]]
    assert parse_rows(output, "autodiff") == parse_rows(output, "closed form") == expected

    mu, J, surrogate, exact_gradient, gradient = np.transpose(parse_rows(output, r"(?=\d +\d)"))
    assert_allclose([mu, J, exact_gradient], [[0, 1, 2, 3], [0, 5, 8, 9], [6, 4, 2, 0]])
    # The tolerances are at least four standard errors of 100,000 samples.
    assert_allclose(surrogate, 1 - J * (1 + np.log(2 * np.pi)) / 2, atol=0.25)
    assert_allclose(gradient, exact_gradient, atol=0.2)
    assert_allclose(parse_rows(output, r"at .*\(sample\)"), [[6]], atol=0.2)
    assert parse_rows(output, r"at .*\(rsample\)") == [[0]]


def test_triangle_prints_equal_sums_by_row_and_by_column(run_demo):
    output = run_demo("triangle.py")
    assert_close = partial(assert_allclose, atol=1e-3)  # the table has three decimals
    pi = np.exp([1, 0, -1]) / np.exp([1, 0, -1]).sum()
    score = np.eye(3)[1] - pi
    assert_close(parse_rows(output, "∇π  |∇π / π|∇log π"), [pi[1] * score, score, score])

    # The demo's episode, with h_t = (A_t − μ)/σ² in closed form.
    rng = np.random.default_rng(0)
    policy = tg.GaussianPolicy(tg.MLP([3, 8, 2], rng))
    episode = tg.collect(tg.Envs("Pendulum-v1", max_episode_steps=6), policy, rng)
    gaussian, R = policy(episode.states), episode.rewards
    h = np.ravel((episode.actions - gaussian.mode()) / tg.detach(gaussian.std) ** 2)

    for t in range(6):
        expected_row = [h[t], *(h[t] * R[t:]), h[t] * R[t:].sum()]
        assert_close(parse_rows(output, f"t = {t},"), [expected_row])
    assert_close(parse_rows(output, r"R_\(k\+1\) Σ.*h_t"), [R * h.cumsum()])
    assert_close(parse_rows(output, "by (columns|rows).*="), [[R @ h.cumsum()]] * 2)
    assert_close(parse_rows(output, "The total return"), [[h.sum() * R.sum()]])


@pytest.mark.slow
def test_variance_demo_prints_decreasing_variance_and_only_td_as_biased(run_demo):
    output = run_demo("variance.py --episodes 100", ["variance.png"])
    rows = parse_rows(output, "(total return|reward-to-go|baseline|one-step TD)  ")
    bias, variance, _ = np.transpose(rows[:4])  # the small MDP, where both are exact
    assert bias.tolist() == [0, 0, 0, 0.506]
    assert variance.tolist() == [451.8, 229.2, 93.15, 34.68]
    assert re.findall(r"^(.*?)  .*BIASED$", output, re.MULTILINE) == ["one-step TD"]

    variance, distance, standard_error = np.transpose(rows[4:])  # CartPole
    assert variance[0] > 2 * variance[1] and variance[1] > variance[2] > variance[3] > 0
    assert np.all(distance[:3] <= 4 * standard_error[:3])


@pytest.mark.slow
def test_short_corridor_prints_exact_values_and_learns_faster_with_a_baseline(run_demo):
    output = run_demo("short_corridor.py --runs 1 --episodes 200", ["short_corridor.png"])
    _, J, closed_form = np.transpose(parse_rows(output, r"(?=0\.\d{3} )"))
    assert_allclose([J, closed_form], [[-82.1053, -12, -11.6569, -44.2105]] * 2, atol=2e-4)

    rows = parse_rows(output, r".*, α = \S+")
    *_, final_returns, _, collapse_counts = np.transpose(rows)
    assert np.isfinite(rows).all() and collapse_counts.tolist() == [0] * 5
    *reinforce, baseline, all_actions = final_returns
    # J is −82 at the start and −11.7 at the optimum.
    assert -50 < min(reinforce) < -20 < min(baseline, all_actions)


# The extensions


@pytest.mark.slow
def test_new_head_solves_pendulum_and_reloads(run_demo):
    output = run_demo("extensions/new_head.py")
    check_solved(output, ["Pendulum-v1"])
    ((reloaded_score, standard_error, *_),) = parse_rows(output, "reloaded:")
    assert reloaded_score + 2 * standard_error >= REWARD_THRESHOLDS["Pendulum-v1"]


@pytest.mark.slow
def test_ppo_solves_cartpole_and_pendulum(run_demo):
    check_solved(run_demo("extensions/ppo.py"), ["CartPole-v1", "Pendulum-v1"])


@pytest.mark.slow
def test_natural_gradient_solves_cartpole(run_demo):
    check_solved(run_demo("extensions/natural_gradient.py"), ["CartPole-v1"])


@pytest.mark.slow
def test_traces_solve_cartpole_and_pendulum(run_demo):
    check_solved(run_demo("extensions/traces.py"), ["CartPole-v1", "Pendulum-v1"])


@pytest.mark.slow
def test_all_actions_solves_cartpole(run_demo):
    check_solved(run_demo("extensions/all_actions.py"), ["CartPole-v1"])


def load_extension(name):
    return SimpleNamespace(**runpy.run_path(str(DEMOS_DIRECTORY / "extensions" / f"{name}.py")))


@pytest.mark.parametrize(
    "path", sorted(DEMOS_DIRECTORY.glob("extensions/*.py")), ids=lambda path: path.name
)
def test_extension_uses_only_the_public_api(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        assert not isinstance(node, ast.ImportFrom)
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            assert ast.unparse(node.value) != "tg" or node.attr in tg.__all__


def test_kumaraswamy_log_prob_is_normalized_and_matches_sample_and_mode():
    new_head = load_extension("new_head")
    tg.gradcheck(new_head.log1mexp, [[-3.0, -0.1]])
    assert_allclose(new_head.log1mexp(-1e-20), np.log(1e-20))

    n = 20_000
    a = np.linspace(-1, 1, 2 * n + 1)[1::2, None]
    pi = new_head.Kumaraswamy(np.full((n, 1), 2.5), np.full((n, 1), 1.5))
    mass = np.exp(pi.log_prob(a)) * 2 / n
    samples = pi.sample(np.random.default_rng(0))
    assert_allclose([mass.sum(), a[mass.argmax(), 0]], [1, pi.mode()[0, 0]], atol=1e-3)
    assert_allclose(samples.mean(), mass @ a[:, 0], atol=4 * samples.std() / np.sqrt(n))


def test_kumaraswamy_policy_survives_save_and_load(tmp_path):
    custom = {"policy": load_extension("new_head").KumaraswamyPolicy}
    run = tg.train("Pendulum-v1", steps=1, eval_episodes=2, progress=False, out=tmp_path, **custom)
    assert tg.load(tmp_path, **custom).evaluate(2).mean == run.evaluate(2).mean


def test_ppo_surrogate_has_zero_gradient_only_where_the_ratio_is_clipped():
    log_pi = tg.Tensor(np.log([1.0, 1.5, 1.5, 0.5, 0.5]))
    advantages = np.array([2, 1, -1, 1, -1])
    objective = load_extension("ppo").compute_clipped_surrogate(log_pi, np.zeros(5), advantages)
    assert_allclose(tg.grad(objective, [log_pi])[0] * 5, [2, 0, -1.5, 0.5, 0])


def train_state_dict(env, **settings):
    """Return the state dict after 450 steps, which is more than one episode."""
    run = tg.train(env, steps=450, eval_episodes=2, progress=False, **settings)
    return run.model_state.state_dict()


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_traces_equal_one_step_actor_critic_at_lambda_zero(env):
    trainer = partial(load_extension("traces").train_with_traces, lam_theta=0, lam_w=0)
    actual = train_state_dict(env, algo="actor-critic", textbook=True, trainer=trainer)
    for name, expected in train_state_dict(env, algo="actor-critic", textbook=True).items():
        assert expected.any()
        assert_allclose(actual[name], expected, atol=1e-9)


def make_frozen_setup(rewards, critic):
    """Return a stub Setup whose optimizers only sum their gradients, its env, and those sums."""
    env, gradient_sums = ScriptedEnv([1, 2, 3, 4], rewards), {"theta": 0, "w": 0}

    def make_summing_optimizer(name):
        return SimpleNamespace(
            ascend=lambda g: gradient_sums.update({name: gradient_sums[name] + np.ravel(g)})
        )

    setup = SimpleNamespace(
        settings=tg.Settings(gamma=0.9),
        envs=tg.Envs(lambda: env),
        policy=tg.SoftmaxPolicy(tg.LinearFeatures(np.asarray, (1, 2))),  # π is ½ and ½
        critic=critic,
        optimizer=make_summing_optimizer("theta"),
        critic_optimizer=make_summing_optimizer("w"),
        rng=np.random.default_rng(0),
    )
    return setup, env, gradient_sums


def test_trace_updates_sum_to_gae_with_frozen_parameters():
    critic = tg.ValueFunction(tg.LinearFeatures(np.asarray, (1, 1)))
    critic.network.theta.data = [[0.5]]
    setup, env, gradient_sums = make_frozen_setup([1, 0, 2], critic)
    list(islice(load_extension("traces").train_with_traces(setup, lam_theta=0.8, lam_w=0.5), 9))

    S, delta = np.array([1, 2, 3]), np.array([1 + 0.9 - 0.5, 0 + 0.9 * 1.5 - 1, 2 - 1.5])

    def compute_gae(lam):
        return np.array([delta[t:] @ (0.9 * lam) ** np.arange(3 - t) for t in range(3)])

    scores = (np.eye(2)[env.received_actions] - 0.5) * np.tile(S, 3)[:, None]
    assert_allclose(
        gradient_sums["theta"], np.tile(0.9 ** np.arange(3) * compute_gae(0.8), 3) @ scores
    )
    assert_allclose(gradient_sums["w"], 3 * compute_gae(0.5) @ S)


def test_all_actions_update_matches_closed_form():
    critic = tg.LinearFeatures(np.asarray, (1, 2))
    critic.theta.data = [[1.0, 3.0]]  # so q̂(s, ·) is s and 3s
    setup, env, gradient_sums = make_frozen_setup([1, 0, 2], critic)
    list(islice(load_extension("all_actions").train_all_actions(setup), 3))

    S, A = np.array([1, 2, 3]), np.array(env.received_actions)
    # ∂π(1|s)/∂θ_1 = s/4, and ∂π(0|s)/∂θ_1 = −s/4.
    assert_allclose(
        gradient_sums["theta"], 0.9 ** np.arange(3) @ (2 * S * S / 4) * np.array([-1, 1])
    )
    delta = np.array([1 + 0.9 * 4, 0 + 0.9 * 6, 2]) - (1 + 2 * A) * S
    assert_allclose(gradient_sums["w"], (delta * S) @ np.eye(2)[A])


def test_fisher_vector_product_matches_expected_outer_product_of_scores():
    extension, rng = load_extension("natural_gradient"), np.random.default_rng(0)
    policy = tg.SoftmaxPolicy(tg.MLP([2, 3, 3], rng, output_gain=1))
    states = rng.normal(size=(4, 2))
    F = 0
    for s in states:
        for a in range(3):
            log_pi = policy(s).log_prob(a)
            score = tg.flatten(tg.grad(log_pi, policy.parameters()))
            F = F + np.exp(log_pi.item()) * np.outer(score, score) / len(states)
    v, matvec = rng.normal(size=len(F)), extension.make_fisher_vector_product(policy, states)
    assert_allclose(matvec(v), F @ v, atol=1e-12)
    solution = np.linalg.solve(F + 0.1 * np.eye(len(F)), v)
    assert_allclose(extension.solve_conjugate_gradient(matvec, v, 50, 0.1), solution, atol=1e-8)


# The benchmarks, at small sizes. These tests check that each time is a number, and not its value.


def split_table_rows(output):
    return [line.split(" | ") for line in output.splitlines() if " | " in line]


@pytest.mark.extended
def test_learning_rate_search_picks_the_best_score_for_every_variant(run_demo):
    output = run_demo("benchmarks/rungs.py --max-steps 1")
    tables = output.split("the best learning rate is ")[1:]
    assert len(tables) == 10
    for table in tables:
        best_lr, rows = table.split("\n", 1)
        scores = {lr: score for lr, score, *_ in parse_rows(rows, r"(?=0\.\d+  )")}
        assert len(scores) == 5 and np.isfinite(list(scores.values())).all()
        assert scores[float(best_lr)] == max(scores.values())


@pytest.mark.extended
def test_textbook_benchmark_scores_every_variant(run_demo):
    output = run_demo("benchmarks/textbook.py --seeds 1 --max-steps 1")
    rows = split_table_rows(output)
    assert "failed" not in output
    assert [env_id for env_id, *_ in rows] == ["CartPole-v1"] * 7 + ["Pendulum-v1"] * 4
    for env_id, _, solved, _, score, _, unsolved in rows:
        min_return, max_return = RETURN_BOUNDS[env_id]
        assert (solved, unsolved) == ("0/1", "unsolved [0]")
        assert min_return <= parse_numbers(score)[0] <= max_return


@pytest.mark.extended
def test_learning_benchmark_scores_every_task(run_demo):
    output = run_demo(
        "benchmarks/learning.py solve scores short long tabular time-limit held-out --steps 100"
    )
    rows = [row for row in split_table_rows(output) if row[1] in ALGORITHMS]
    assert len(rows) == 2 * 3 + (17 + 16 + 2 + 6 + 3 + 4) * 2  # each part's rows, by algorithms
    for _, _, *cells in rows:
        assert np.isfinite(parse_numbers(" ".join(cells))).all()
    assert [row[3] for row in rows[:6]] == ["0/1 (not 200)"] * 6  # 100 steps solve nothing
    *scores, mean_score = (float(row[2]) for row in rows[6 : 6 + 17])
    assert mean_score == pytest.approx(np.mean(scores), abs=0.006)


@pytest.mark.extended
def test_gradient_benchmark_agrees_with_pytorch(run_demo):
    output = run_demo("benchmarks/gradient.py --batches 600 --rounds 1")  # raises on a mismatch
    rows = parse_rows(output, "600 ")
    assert [len(row) for row in rows] == [7 + 2, 7 + 2, 3 + 2, 2 + 1]  # times and speedups
    assert np.isfinite(np.concatenate(rows)).all()


@pytest.mark.extended
def test_loop_benchmark_agrees_with_numpy_and_pytorch(run_demo):
    output = run_demo("benchmarks/loops.py --episodes 3 --rounds 1")  # raises on a mismatch
    rows = parse_rows(output, "policy|agent|reinforce|baseline|actor-critic")
    assert np.shape(rows) == (5, 3) and np.isfinite(rows).all()


@pytest.mark.extended
def test_solve_benchmark_trains_every_algorithm_for_the_whole_budget(run_demo):
    output = run_demo("benchmarks/solve.py --seeds 1 --max-steps 1100")
    rows = parse_rows(output, "PPO|reinforce|baseline|actor-critic")
    _, steps, solved_counts, run_counts, _, _ = np.transpose(rows)
    assert len(rows) == 9 and np.isfinite(rows).all()
    assert steps.min() >= 1100 and set(solved_counts) == {0} and set(run_counts) == {1}


@pytest.mark.extended
def test_overhead_benchmark_measures_every_env_and_large_problem(run_demo):
    rows = parse_rows(run_demo("benchmarks/overhead.py --scale 0.002"), r"\S.*?  (?= *\d)")
    assert [len(row) for row in rows] == [3] * 7 + [2] * 5
    assert np.isfinite(np.concatenate(rows)).all()


@pytest.mark.extended
def test_wall_time_benchmark_measures_five_commands_with_quick(run_demo):
    rows = parse_rows(run_demo("benchmarks/waiting.py --quick"), r"\S.*?  ")
    assert np.shape(rows) == (5, 1) and np.isfinite(rows).all()
