"""A network's graph, with each variable's beliefs."""

from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path

from fastbayes._core.typing import HasShape, Record
from fastbayes.graphs.base import Network, observed_variables
from fastbayes.plot.style import GREY, MARK, PLAIN, axes, colour

_WIDTH, _LINE, _MOST_STATES, _MOST_LETTERS = 0.8, 0.13, 6, 18


def network(model: Network, evidence: Record | HasShape | None = None, *, ax: Axes | None = None) -> Axes:
    """Each variable as a box with bars for its marginal given the evidence. Observed variables have another colour.

    Parameters
    ----------
    model : BayesianNetwork or MarkovNetwork

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from fastbayes import plot
    >>> ax = plot.network(fb.MarkovNetwork({("a", "b"): [[3, 1], [1, 3]]}), {"a": 0})
    """
    graph, states, marginals = model.graph(), model.states, model.marginals({} if evidence is None else evidence)
    beliefs = {name: dict(zip(states[name], rows[0].tolist(), strict=True)) for name, rows in marginals.items()}
    observed = observed_variables(model, evidence)
    pitch = _LINE * (min(max(map(len, beliefs.values())), _MOST_STATES) + 1) + 0.3
    spots, routes = _layout(graph)
    indices = {name: (x, -pitch * depth) for name, (x, depth) in spots.items()}
    low, high = np.min(list(indices.values()), axis=0), np.max(list(indices.values()), axis=0)
    limits = np.array([low - [0.5, pitch - 0.2], high + np.array([0.5, 0.1])])
    new_figure, ax = ax is None, axes(ax)
    if new_figure:
        ax.figure.set_size_inches(*np.clip(1.5 * np.ptp(limits, axis=0), 1.5, 40))  # type: ignore[union-attr]
    inches = np.array(ax.get_position().size) * ax.figure.bbox.size / ax.figure.dpi
    text = {"fontsize": min(6.5 * (inches / np.ptp(limits, axis=0)).min(), 10), "va": "center", "zorder": 4, **PLAIN}
    boxes: dict[Any, Any] = {}
    for seen, (name, probabilities) in zip(observed, beliefs.items(), strict=True):
        shown = (
            list(probabilities)
            if len(probabilities) <= _MOST_STATES
            else sorted(probabilities, key=lambda s: -probabilities[s])[:_MOST_STATES]
        )
        (x, top), height = indices[name], _LINE * (len(shown) + 1)
        left = x - _WIDTH / 2
        boxes[name] = ax.add_patch(
            Rectangle((left, top - height), _WIDTH, height, fc="white", ec=MARK, lw=0.8, zorder=2)
        )
        ax.text(x, top - _LINE / 2, _short(name), ha="center", weight="bold", **text)
        for line, state in enumerate(shown, 2):
            bar = (left, top - _LINE * (line - 0.1)), _WIDTH * probabilities[state], 0.8 * _LINE
            ax.add_patch(Rectangle(*bar, fc=colour(int(seen), 2), alpha=0.45, zorder=3))
            ax.text(left + 0.02, top - _LINE * (line - 0.5), _short(state), **text)
            ax.text(left + _WIDTH - 0.02, top - _LINE * (line - 0.5), f"{probabilities[state]:.2f}", ha="right", **text)
    for a, *between, b in routes:
        passing = [(indices[stop][0], indices[stop][1] - drop) for stop in between for drop in (0, pitch - 0.3)]
        style = {"arrowstyle": "-|>" if graph.is_directed() else "-", "patchA": boxes[a], "patchB": boxes[b]}
        (x, top), end = indices[a], indices[b]
        if top == end[1]:
            arrow = FancyArrowPatch(
                boxes[a].get_center(), boxes[b].get_center(), connectionstyle="arc3,rad=0.6", **style
            )
        else:
            arrow = FancyArrowPatch(path=Path([(x, boxes[a].get_y()), *passing, end]), **style)
        ax.add_patch(arrow).set(mutation_scale=12, color=GREY)
    ax.set(xlim=limits[:, 0], ylim=limits[:, 1])
    ax.set_axis_off()
    return ax


def _short(name: Any) -> str:
    return text if len(text := str(name)) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + "…"


def _layout(graph: Any) -> tuple[dict[Any, tuple[float, int]], list[list[Any]]]:
    """Each node's place in layers from the top down, and each edge's route, which has a stop in every layer."""
    if graph.is_directed():
        layers = list(nx.topological_generations(graph.reverse()))[::-1]
    else:
        layers = list(
            nx.bfs_layers(graph, [next(v for v in graph if v in part) for part in nx.connected_components(graph)])
        )
    depths, routed, routes = (
        {name: depth for depth, layer in enumerate(layers) for name in layer},
        nx.empty_graph(graph),
        [],
    )
    for edge in graph.edges:
        a, b = sorted(edge, key=depths.__getitem__)
        routes.append([a, *(object() for _ in range(depths[a] + 1, depths[b])), b])
        nx.add_path(routed, routes[-1])
        for depth, stop in enumerate(routes[-1][1:-1], depths[a] + 1):
            layers[depth].append(stop)
    across = {name: position - (len(layer) - 1) / 2 for layer in layers for position, name in enumerate(layer)}
    for layer in [*layers, *layers[::-1]] * 3:
        layer.sort(key=lambda name: np.mean([across[other] for other in routed[name]] or [0]))
        across.update({name: position - (len(layer) - 1) / 2 for position, name in enumerate(layer)})
    return {name: (across[name], depth) for depth, layer in enumerate(layers) for name in layer}, routes
