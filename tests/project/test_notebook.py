"""Objects have informative notebook output and reprs, in a fresh kernel with no setup."""

import base64
import io

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

import tinygrad_pg as tg


@pytest.mark.dev
def test_tour_notebook_displays_rich_output(tmp_path):
    import nbformat
    from nbclient import execute

    notebook = execute(nbformat.read(ROOT / "demos" / "tour.ipynb", 4), cwd=str(tmp_path))
    outputs = {
        cell.source.splitlines()[-1]: [x.data for x in cell.outputs if "data" in x]
        for cell in notebook.cells
        if cell.cell_type == "code"
    }

    def get_output(last_line, mime_type):
        (output,) = outputs[last_line]
        return output[mime_type]

    def decode_image(base64_text):
        return Image.open(io.BytesIO(base64.b64decode(base64_text)))

    assert get_output("policy", "text/plain").startswith("SoftmaxPolicy(network=MLP([4, 3, 2]")
    assert get_output("policy(state)", "text/plain").startswith("Categorical(probs=[0.")
    explain_html = get_output("tg.explain(policy(state).log_prob(1), policy, s=state)", "text/html")
    assert "The code that ran" in explain_html
    update_html = get_output('tg.explain_update("CartPole-v1")', "text/html")
    assert "Each step gets a weight" in update_html
    for line in ("tg.plot(run)", "tg.plot_policy(run)"):
        assert decode_image(get_output(line, "image/png")).width > 500
    gif_html = get_output("episode_return = tg.play(run)", "text/html")
    assert decode_image(gif_html.split("base64,")[1][:-2]).n_frames > 50
    assert get_output("tg.tiny_mdp()", "text/plain").startswith("An MDP with 4 states, 2 actions")
    assert not list(tmp_path.iterdir())


def test_reprs_describe_policies_distributions_optimizers_and_mdps():
    policy = tg.GaussianPolicy(tg.Linear(3, 1, gain=0), [np.log(2)], bound_mean=True)
    assert repr(policy) == (
        "GaussianPolicy(network=Linear(3, 1), bound_mean=True, log_std=Tensor of shape (1,))"
    )
    assert repr(policy(np.ones(3))) == "Gaussian(mean=[0.], std=[2.])"
    assert repr(tg.Categorical([0, np.log(3)])) == "Categorical(probs=[0.25, 0.75])"
    assert repr(tg.Adam(policy.parameters())) == "Adam(5 parameters, lr=0.001)"
    assert "1 1 1 (0.3), 2 (0.7)" in " ".join(repr(tg.tiny_mdp()).split())
    policy.parent = policy
    assert repr(policy).endswith("parent=...)")
