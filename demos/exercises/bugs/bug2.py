"""Find the bug 2. REINFORCE with a baseline converges to a poor policy on a small task.

The mean return should exceed 4.5, but it stays below 2. One line is wrong.
Hint: print `tg.audit(compute_advantages, CHAIN_MDP)`. Remove parts of the function until the
verdict changes, to isolate the faulty part. Then fix that part, so that there is still a baseline.
"""

import numpy as np

import tinygrad_pg as tg

# A chain of four states, 0 to 3. Action 0 ends the episode, with a reward of 1. Action 1 moves to
# the next state, with a reward of 0, except that it has a reward of 5 in state 3. State 4 is
# terminal.
next_states = [[4, 1], [4, 2], [4, 3], [4, 4], [4, 4]]
rewards = [[1, 0], [1, 0], [1, 0], [1, 5], [0, 0]]
start_probabilities = [0.4, 0.2, 0.2, 0.2, 0]
CHAIN_MDP = tg.MDP(np.eye(5)[next_states], rewards, start_probabilities, horizon=4, terminal=[4])


def compute_advantages(batch, gamma):
    G = tg.weights.reward_to_go(batch, gamma)
    baseline = batch.next_values
    return gamma**batch.t * (G - baseline)


def train(seed=0):
    settings = {"textbook": True, "form": "batch", "lr": 0.3, "critic_lr": 1, "steps": 10_000}
    return tg.train(
        CHAIN_MDP.env, "baseline", weights=compute_advantages, seed=seed, progress=False, **settings
    )


if __name__ == "__main__":
    print(f"The mean return is {train().score.mean:.2f}.")
