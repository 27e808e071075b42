"""`explain`: show each step of the forward and backward passes that compute one gradient."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..autodiff.checks import check_scalar
from ..autodiff.core import Operand
from ..autodiff.tensor import Tensor
from ..nn.module import Module
from . import text_report
from .explain_page import build_frames
from .graph_svg import can_render_graph, render_graph
from .page import render_iframe, render_page, write_file
from .step_formatter import StepFormatter
from .trace import BackwardStep, TracedNode, record_trace


@dataclass(repr=False)
class Explanation:
    """The result of `explain`. Print it, display it in a notebook, or `save` it."""

    nodes: list[TracedNode]
    steps: list[BackwardStep]
    title: str
    introduction: str = ""
    example: str = ""  # one element's products, shown only in the text
    gradient_check: tuple[str, list[list[str]]] | None = None  # a description and a table

    def __repr__(self) -> str:
        formatter = StepFormatter(self.nodes)
        sections = [
            text_report.wrap_paragraph(self.title),
            text_report.wrap_paragraph(self.introduction),
            text_report.format_forward_pass(self.nodes, formatter),
            text_report.format_backward_pass(self.steps, formatter),
            text_report.format_leaf_gradients(self.nodes, formatter),
            self.example.splitlines(),
            *map(text_report.wrap_paragraph, formatter.find_non_finite(self.nodes, self.steps)),
            text_report.format_gradient_check(*self.gradient_check) if self.gradient_check else [],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def element(self, name: str, *index: int) -> str:
        """Return the products that sum to one element of a gradient: `element("W", 0, 1)`."""
        nodes_by_name = {node.name: node for node in self.nodes if node.gradient is not None}
        if name not in nodes_by_name:
            valid_names = ", ".join(nodes_by_name)
            raise ValueError(f"there is no gradient for name {name!r}, only for {valid_names}")
        node = nodes_by_name[name]
        if len(index) != node.value.ndim:
            raise ValueError(
                f"{name} has shape {node.value.shape}, so it needs {node.value.ndim} indices, but "
                f"index is {index}"
            )
        return "\n".join(text_report.format_element(node, index, StepFormatter(self.nodes)))

    def render_svg(self) -> str:
        return render_graph(self.nodes, StepFormatter(self.nodes))

    def render_html(self) -> str:
        graph_svg = self.render_svg()
        data = {
            "title": self.title,
            "introduction": self.introduction,
            "gradientCheck": self.gradient_check,
            **build_frames(self.nodes, self.steps, StepFormatter(self.nodes)),
        }
        return render_page("explain", data, graph_svg)

    def save(self, path: str | Path) -> None:
        """Write the computation graph as .svg, or an .html page that steps through it."""
        render = {".svg": self.render_svg, ".html": self.render_html}.get(Path(path).suffix.lower())
        if render is None:
            raise ValueError(f"path must end in .html or .svg, but is {path}")
        write_file(Path(path), render())

    def _repr_html_(self) -> str | None:
        """Return the page, or None if it cannot be rendered: a notebook then shows the text."""
        if not (can_render_graph(self.nodes) and find_spec("pygraphviz")):
            return None
        return render_iframe(self.render_html(), height=680)


def explain(
    y: Tensor, /, *modules: Module | Mapping[str, Operand], **names: Operand
) -> Explanation:
    """Record the forward pass that computed the scalar y, and a backward pass from y.

    The other arguments only supply names: `explain(y, policy, state=s, h=h)` names the policy's
    parameters, a constant and an intermediate node. No `.grad` is modified.
    """
    if isinstance(y, str) or hasattr(y, "agent"):
        raise TypeError(
            f"y must be a Tensor, but has type {type(y).__name__}. For a run or an env, call "
            "tg.explain_update"
        )
    check_scalar(y)
    for module in modules:
        if not isinstance(module, Module | Mapping):
            raise TypeError(
                "a positional argument after y must be a Module or a dict, but has type "
                f"{type(module).__name__}. Pass a Tensor by keyword: explain(y, policy, x=x)"
            )
        named_operands = module.named_parameters() if isinstance(module, Module) else module
        for name, x in named_operands.items():
            while name in names and names[name] is not x:  # as with two modules of one class
                name += "′"
            names[name] = x
    nodes, steps = record_trace(y, names)
    return Explanation(nodes, steps, f"How autodiff computes the gradient of {nodes[-1].name}")
