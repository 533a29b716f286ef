"""Every example in a docstring or in the manual runs, and prints what it says."""

import doctest
import inspect
import re
import runpy
from typing import Any

import numpy as np
import pytest

import fastbayes as fb
from fastbayes import plot
from fastbayes._core.docstrings import entries_of, parameter_names, public_methods, sections_of
from tests.data import ROOT

PUBLIC = {name: getattr(fb, name) for name in fb.__all__} | {
    f"plot.{name}": getattr(plot, name) for name in plot.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring(name):
    public = PUBLIC[name]
    assert "Examples" in public.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(public, name, module=False, globs={"fb": fb, "np": np}):
        assert runner.run(example).failed == 0


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed == 0


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda script: script.name)
def test_example(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_and_result_is_documented_and_typed(name):
    public = PUBLIC[name]
    assert inspect.getsource(public)
    functions = public_methods(public) if isinstance(public, type) else [public]
    constructed = [(public, public.__init__)] if "Parameters\n" in public.__doc__ and isinstance(public, type) else []
    assert constructed or not hasattr(public, "get_params")
    for documented, function in [*zip(functions, functions, strict=True), *constructed]:
        (summary, sections), signature = sections_of(documented.__doc__), inspect.signature(function)
        assert summary, documented
        assert set(entries_of(sections.get("Parameters", ""))) == set(parameter_names(function)), documented
        assert ("Returns" in sections) == (signature.return_annotation is not None), documented
        named = (p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD)
        assert Any not in [parameter.annotation for parameter in named], documented


def test_from_model_shows_its_parameters():
    assert list(inspect.signature(fb.MinimumRisk.from_model).parameters)[:3] == ["model", "loss", "actions"]
