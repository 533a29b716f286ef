"""GeNIe's XDSL, for discrete probability nodes."""

import graphlib
import json
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

import numpy as np

from fastbayes.graphs.formats.description import (
    Builder,
    Description,
    Malformed,
    at_line,
    first_parent_fastest,
    identifiers_for,
    numbers,
    spelled,
)
from fastbayes.graphs.formats.markup import only_text, parse, texts_of

_NAMES = "fastbayes_names"  # a node's property, for a name and states that cannot be identifiers


def read(content: bytes) -> Description:
    root, lines = parse(content)
    builder, nodes, names = Builder(), root.findall("NODES/*"), {}
    from_pyagrum = any(genie.get("app", "").startswith("aGrUM") for genie in root.iter("GENIE"))
    for dynamic in root.iter("DYNAMIC"):
        raise Malformed(f"line {lines[dynamic]}: it is a dynamic network. Unroll it in GeNIe first")
    for node in nodes:
        with at_line(lines[node]):
            if node.tag not in ("CPT", "DETERMINISTIC"):
                raise ValueError(
                    f"{node.get('id')!r:.40} is a node of the kind {node.tag.lower():.40}, and only cpt and "
                    "deterministic nodes are read"
                )
            names[node.get("id")], *states = _names(node)
            builder.declare(names[node.get("id")], states, lines[node])
    for node in nodes:
        with at_line(lines[node]):
            scope = [names.get(each, each) for each in (*" ".join(texts_of(node, "PARENTS")).split(), node.get("id"))]
            shape, states = builder.shape(scope), _identifiers(node)[1:]
            if node.tag == "CPT":
                table = numbers(only_text(node, "PROBABILITIES").split(), shape)
            else:
                codes = {state: str(code) for code, state in enumerate(states)}
                results = numbers([codes.get(s, s) for s in only_text(node, "RESULTINGSTATES").split()], shape[:-1])
                table = 1.0 * (results[..., None] == np.arange(len(states)))
            builder.add(scope, first_parent_fastest(table) if from_pyagrum else table)
    return builder.description()


def _identifiers(node: Element) -> list[str]:
    return [each.get("id", "") for each in (node, *node.findall("STATE"))]


def _names(node: Element) -> list[str]:
    """The node's name, and then its states."""
    identifiers = _identifiers(node)
    for each in node.findall(f"PROPERTY[@id='{_NAMES}']"):
        names = json.loads(each.text or "")
        if not isinstance(names, list) or list(map(type, names)) != [str] * len(identifiers):
            raise ValueError(f"{_NAMES} must list the node's name and its states")
        return names
    return identifiers


def write(description: Description) -> str:
    """GeNIe wants each node after its parents."""
    states, factors = description.as_text()
    identifiers, families = identifiers_for(states), {scope[-1]: (scope[:-1], table) for scope, table in factors}
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', '<smile version="1.0" id="network">', "<nodes>"]
    for name in graphlib.TopologicalSorter({name: family[0] for name, family in families.items()}).static_order():
        (parents, table), codes = families[name], list(identifiers_for(states[name]).values())
        lines += [f'<cpt id="{identifiers[name]}">', *(f'  <state id="{code}" />' for code in codes)]
        if parents:
            lines.append(f"  <parents>{' '.join(map(identifiers.__getitem__, parents))}</parents>")
        lines.append(f"  <probabilities>{spelled(table)}</probabilities>")
        if [identifiers[name], *codes] != (names := [name, *states[name]]):
            lines.append(f'  <property id="{_NAMES}">{escape(json.dumps(names))}</property>')
        lines.append("</cpt>")
    return "\n".join([*lines, "</nodes>", "</smile>", ""])
