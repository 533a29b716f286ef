"""Hugin's NET language, for discrete probability nodes."""

from fastbayes._runtime.arrays import Array
from fastbayes.graphs.formats.description import Builder, Description, at_line, identifiers_for, numbers, spelled
from fastbayes.graphs.formats.scanner import Scanner, names_in, quoted

_COMMENT, _WORD = r"%[^\n]*", r'[^\s{}(),;|"=%]++'
_FULL_NAME = "fastbayes_name"  # an attribute for a name that cannot be an identifier


def read(content: bytes) -> Description:
    scanner, builder, tables, names = Scanner(content, _COMMENT, _WORD), Builder(), [], dict[str, str]()
    with at_line(lambda: scanner.line):
        while scanner.more():
            line, keyword = scanner.line, scanner.name()
            keyword = scanner.name() if keyword == "discrete" else keyword
            if keyword == "net":
                _attributes(scanner)
            elif keyword == "node":
                identifier, attributes = scanner.name(), _attributes(scanner)
                names[identifier] = "".join(attributes.get(_FULL_NAME, [identifier]))
                states = attributes.get("states", [])
                if states and not any(states):  # numbered and interval nodes may leave their labels empty
                    values = attributes.get("state_values", [])
                    states = values if len(values) == len(states) else list(map(str, range(len(states))))
                builder.declare(names[identifier], states, line)
            elif keyword == "potential":
                scanner.expect("(")
                tables.append((line, names_in(scanner.until(")", "|")), _attributes(scanner)))
            else:
                raise ValueError(
                    f"expected net, node or potential, and found {keyword!r:.40}: only discrete chance nodes are read"
                )
    for line, head, attributes in tables:
        with at_line(line):
            scope = [names.get(identifier, identifier) for identifier in head[1:] + head[:1]]
            builder.add(scope, numbers(attributes.get("data", []), builder.shape(scope)))
    return builder.description()


def _attributes(scanner: Scanner) -> dict[str, list[str]]:
    attributes = {}
    scanner.expect("{")
    while not scanner.takes("}"):
        name = scanner.name()
        scanner.expect("=")
        attributes[name] = names_in(scanner.until(";", "(),="))
    return attributes


def write(description: Description) -> str:
    (states, factors), lines = description.as_text(), ["net", "{", "}"]
    identifiers = identifiers_for(states)
    for name, labels in states.items():
        identifier = identifiers[name]
        lines += [f"node {identifier}", "{", f"  states = ({' '.join(map(quoted, labels))});"]
        lines += [f"  {attribute} = {quoted(name)};" for attribute in ("label", _FULL_NAME) if identifier != name] + [
            "}"
        ]
    for scope, table in factors:
        *parents, child = (identifiers[name] for name in scope)
        lines += [f"potential ({' '.join([child, '|', *parents])})", "{", f"  data = {_nested(table)};", "}"]
    return "\n".join(lines) + "\n"


def _nested(table: Array) -> str:
    return "(" + (spelled(table) if table.ndim == 1 else "\n    ".join(map(_nested, table))) + ")"
