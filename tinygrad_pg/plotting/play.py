"""Render one episode of an agent: in a window, in a notebook or as a GIF."""

import base64
import io
import itertools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..experiments.run import Run
from ..experiments.terminal import is_notebook
from ..optional import import_optional

MAX_GIF_FPS = 25
MAX_GIF_FRAMES = 1000  # the rest of a longer episode is run, but not rendered
MAX_GIF_WIDTH = 320  # pixels


def play(run: Run, gif: str | Path | None = None, seed: int = 0, greedy: bool = False) -> float:
    """Render one episode, and return the sum of its rewards.

    A notebook displays it under the cell. Elsewhere it opens a window, unless `gif` is a path to
    write to. An env function must accept `render_mode`.
    """
    if gif is not None and Path(gif).suffix.lower() != ".gif":
        raise ValueError(f"the GIF's path must end in .gif, but is {gif}")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    display = import_optional("pygame").display
    rng = np.random.default_rng(seed)

    use_window = gif is None and not is_notebook()
    with _create_render_env(run, "human" if use_window else "rgb_array") as env:
        fps = env.metadata.get("render_fps") or MAX_GIF_FPS
        stride = math.ceil(fps / MAX_GIF_FPS)
        frames: dict[int, Any] = {}  # by time step
        observation, _ = env.reset(seed=seed)
        if use_window and display.get_init() and display.get_driver() == "offscreen":
            raise ValueError("there is no display for a window. Write a GIF with gif= or --out")
        episode_return, done = 0.0, False
        for t in itertools.count():
            if not use_window and (done or t % stride == 0) and len(frames) < MAX_GIF_FRAMES:
                frames[t] = _convert_frame(env.render())
            if done:
                break
            action = run.agent.act(observation, rng, greedy)
            observation, reward, terminated, truncated, _ = env.step(action)
            episode_return += np.asarray(reward, float).item()
            done = terminated or truncated

    if gif is not None:
        Path(gif).parent.mkdir(parents=True, exist_ok=True)
        Path(gif).write_bytes(_encode_gif(frames, fps, stride))
    if is_notebook():
        data = base64.b64encode(_encode_gif(frames, fps, stride)).decode()
        html = f'<img alt="One episode" src="data:image/gif;base64,{data}">'
        import_optional("IPython.display").display_html(html, raw=True)
    return episode_return


def _create_render_env(run: Run, render_mode: str) -> Any:
    with run.make_env() as env:
        modes = env.metadata.get("render_modes")
        if modes and not {render_mode, "rgb_array"} & set(modes):
            raise ValueError(f"the env renders no images: its render_modes are {modes}")
    try:
        return run.make_env(render_mode=render_mode)
    except TypeError as error:
        raise TypeError(
            f"for play(), the env must accept render_mode and implement render(): {error}"
        ) from error


def _convert_frame(pixels: Any) -> Any:
    """Return an RGB array as a downscaled image with a palette of 64 colors."""
    if not isinstance(pixels, np.ndarray):
        raise ValueError(
            f"the env renders no images: render() returned {type(pixels).__name__}, not ndarray"
        )
    Image = import_optional("PIL.Image")  # Pillow is a dependency of Matplotlib
    image = Image.fromarray(pixels)
    image = image.reduce(math.ceil(image.width / MAX_GIF_WIDTH))
    return image.quantize(64, Image.Quantize.FASTOCTREE)


def _encode_gif(frames: dict[int, Any], fps: float, stride: int) -> bytes:
    # A GIF stores durations in hundredths of a second. Round the timestamps and not the durations,
    # so that the rounding errors do not accumulate.
    timestamps = np.round(100 / fps * np.array([*frames, max(frames) + stride]))
    options = {"duration": (10 * np.diff(timestamps)).tolist(), "loop": 0, "optimize": False}
    first_frame, *other_frames = frames.values()
    buffer = io.BytesIO()
    first_frame.save(buffer, "GIF", save_all=True, append_images=other_frames, **options)
    return buffer.getvalue()
