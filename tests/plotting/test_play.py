"""Rendering of episodes as GIFs."""

import sys
from types import ModuleType

import numpy as np
import pytest
from helpers import ScriptedEnv
from PIL import Image, ImageSequence

import tinygrad_pg as tg
from tinygrad_pg.experiments.terminal import is_notebook


def train_renderable_env(render_frame, **metadata):
    class RenderableEnv(ScriptedEnv):
        def __init__(self, render_mode=None):
            super().__init__(np.zeros(62), [np.ones(1)] * 61)

        def render(self):
            return render_frame(self.t)

    RenderableEnv.metadata = metadata
    return tg.train(RenderableEnv, steps=1, batch_episodes=1, eval_episodes=2, progress=False)


@pytest.mark.parametrize(("fps", "milliseconds"), [(30, 2100), (3, 20_670), (None, 2480)])
def test_play_gif_includes_final_state_and_has_real_time_duration(fps, milliseconds, tmp_path):
    run = train_renderable_env(lambda t: np.full((4, 4, 3), 4 * t, np.uint8), render_fps=fps)
    assert tg.play(run, tmp_path / "a.gif") == 61
    with Image.open(tmp_path / "a.gif") as gif:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]
    assert [frames[i].getpixel((0, 0))[0] for i in (0, -1)] == [0, 4 * 61]
    # 61 steps, plus one frame for the final state. A frame lasts 2 steps at 30 fps, otherwise 1.
    assert sum(frame.info["duration"] for frame in frames) == milliseconds


@pytest.mark.parametrize(
    ("modes", "gif"), [(["ansi"], "a.gif"), (["ansi"], None), ([], "a.gif"), (["human"], "a.gif")]
)
def test_play_rejects_env_that_renders_no_images(modes, gif, tmp_path):
    with pytest.raises(ValueError, match="renders no images"):
        tg.play(train_renderable_env(str, render_modes=modes), gif and tmp_path / gif)


def test_play_rejects_env_without_render_mode(tmp_path):
    run = tg.train(ScriptedEnv, steps=1, eval_episodes=2, progress=False)
    with pytest.raises(TypeError, match="must accept render_mode"):
        tg.play(run, tmp_path / "run.gif")


def test_explain_rejects_run_and_suggests_explain_update():
    run = tg.train(ScriptedEnv, steps=1, eval_episodes=2, progress=False)
    with pytest.raises(TypeError, match="explain_update"):
        tg.explain(run)


def test_importing_ipykernel_does_not_make_a_script_a_notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    assert not is_notebook()
