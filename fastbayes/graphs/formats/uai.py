"""The UAI competition's format. It has no names, so ours follow the tables in a comment."""

import itertools
import json
import math
import re
from collections.abc import Hashable, Mapping
from typing import Any

from fastbayes.graphs.formats.description import (
    Builder,
    Description,
    Malformed,
    at_line,
    first_parent_fastest,
    numbers,
    spelled,
)

_NAMES = "# fastbayes names "


class _Words:
    def __init__(self, text: str) -> None:
        lines = enumerate(text.split("\n"), 1)
        self.rest, self.line = ((line, word) for line, labels in lines for word in labels.partition("#")[0].split()), 1

    def take(self, count: int) -> list[str]:
        taken = list(itertools.islice(self.rest, count))
        self.line = taken[-1][0] if taken else self.line
        if len(taken) < count:
            raise Malformed(f"line {self.line}: the file ends too soon")
        return [word for _, word in taken]

    def count(self, below: int = 1 << 31) -> int:
        (word,) = self.take(1)
        if not (word.isdecimal() and len(word) < 12 and int(word) < below):
            raise Malformed(f"line {self.line}: expected a whole number below {below}, and found {word!r:.40}")
        return int(word)

    def finish(self) -> None:
        for line, word in self.rest:
            raise Malformed(f"line {line}: expected the end of the file, and found {word!r:.40}")


def read(content: bytes) -> Description:
    words = _Words(text := content.decode("utf-8-sig"))
    if (kind := words.take(1)[0].upper()) not in ("BAYES", "MARKOV"):
        raise Malformed(f"line {words.line}: expected BAYES or MARKOV, and found {kind!r:.40}")
    builder, count = Builder(directed=kind == "BAYES"), words.count()
    for v in range(count):
        size = words.count()
        with at_line(words.line):
            builder.declare(v, range(size), words.line)
    scopes = [[words.count(count) for _ in range(words.count())] for _ in range(words.count())]
    # pyAgrum orders tables otherwise than the format does. Its files show by the comments that it always writes.
    if kind == "MARKOV" and re.search(r"#\s*nbr Factors", text):
        raise Malformed("line 1: pyAgrum wrote it, and the order of its factors' entries does not follow from the file")
    header = [line for line in text.splitlines() if line.strip()][4 : 4 + len(scopes)]
    from_pyagrum = kind == "BAYES" and all(re.fullmatch(r"[\d ]+\d   # .*", line) for line in header)
    for scope in scopes:
        declared = words.count()
        with at_line(words.line):
            if declared != math.prod(shape := builder.shape(scope)):
                raise ValueError(f"the table over {scope} needs {math.prod(shape)} entries, and declares {declared}")
            table = numbers(words.take(declared), shape)
            builder.add(scope, first_parent_fastest(table) if from_pyagrum and header else table)
    words.finish()
    before, found, names = text.rpartition("\n" + _NAMES)
    with at_line(before.count("\n") + 2):
        return _named(builder.description(), names) if found else builder.description()


def _named(description: Description, comment: str) -> Description:
    try:
        states = dict(json.loads(comment))
        sizes = [len(set(labels)) for labels in states.values()]
    except (TypeError, RecursionError):
        sizes = []
    if sizes != list(map(len, description.states.values())):
        raise ValueError("the names do not match the variables")
    names: Any = list(states)
    factors = [(tuple(names[v] for v in scope), table) for scope, table in description.factors]
    return Description(states, factors, description.directed)


def write(description: Description) -> str:
    states, indices = description.states, {name: position for position, name in enumerate(description.states)}
    lines: list[Any] = ["BAYES" if description.directed else "MARKOV", len(states)]
    lines += [" ".join(str(len(labels)) for labels in states.values()), len(description.factors)]
    lines += [" ".join(map(str, [len(scope), *map(indices.get, scope)])) for scope, _ in description.factors]
    for _, table in description.factors:
        lines += ["", table.size, spelled(table)]
    names = [[name, list(labels)] for name, labels in states.items()]
    if not all(isinstance(each, str | int | float) for name, labels in states.items() for each in (name, *labels)):
        names = [[name, labels] for name, labels in description.as_text()[0].items()]
    if (text := json.dumps(names)) != json.dumps(
        [[v, list(range(len(labels)))] for v, labels in enumerate(states.values())]
    ):
        lines.append(_NAMES + text)
    return "\n".join(map(str, lines)) + "\n"


def read_evidence(content: bytes, states: Mapping[Hashable, Any]) -> list[dict[Hashable, Any]]:
    """A count and that many (variable, state) pairs; or first the number of such samples."""
    text, names, samples = content.decode("utf-8-sig"), list(states), []
    probe, words = _Words(text), _Words(text)
    single = 2 * probe.count() == sum(1 for _ in probe.rest)
    for _ in range(1 if single else words.count()):
        evidence = {}
        for _ in range(words.count()):
            name = names[words.count(len(names))]
            evidence[name] = states[name][words.count(len(states[name]))]
        samples.append(evidence)
    words.finish()
    return samples
