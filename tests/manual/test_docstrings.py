"""Every public name has a docstring that can be used alone, and its examples print what they claim."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest

import jaxbn

MODULES = [module.name for module in pkgutil.walk_packages(jaxbn.__path__, "jaxbn.") if "__" not in module.name]
WITH_EXAMPLES = [name for name in MODULES if ">>>" in inspect.getsource(importlib.import_module(name))]

PUBLIC = {name: getattr(jaxbn, name) for name in jaxbn.__all__ if not inspect.ismodule(getattr(jaxbn, name))}
PUBLIC |= {f"bayes.{name}": getattr(jaxbn.bayes, name) for name in jaxbn.bayes.__all__}
METHODS = {
    f"{class_name}.{name}": method
    for class_name, owner in PUBLIC.items()
    if inspect.isclass(owner)
    for name in vars(owner)
    if not name.startswith(("_", "set_")) and inspect.isroutine(method := getattr(owner, name))
    if hasattr(method, "__qualname__")
}


def section(docstring, title):
    """The indented lines under a heading such as "Args:"."""
    found = re.search(rf"^{title}:\n((?: .*\n|\n)+)", docstring + "\n", re.MULTILINE)
    return found[1] if found else ""


def parameters_of(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception) and "__init__" not in vars(thing):
        return []
    return [name for name in inspect.signature(thing).parameters if name != "self" and not name.startswith("_")]


@pytest.mark.parametrize("name", PUBLIC | METHODS)
def test_a_docstring_names_every_parameter_and_the_result(name):
    thing = (PUBLIC | METHODS)[name]
    docstring = inspect.getdoc(thing)
    listed = section(docstring, "Args") + section(docstring, "Attributes")
    described = re.findall(r"^    \**(\w+):", listed, re.MULTILINE)
    assert [parameter for parameter in parameters_of(thing) if parameter not in described] == []
    if not inspect.isclass(thing) and inspect.signature(thing).return_annotation is not None:
        assert section(docstring, "Returns") or section(docstring, "Yields")


@pytest.mark.parametrize("name", [*PUBLIC, *(name for name in METHODS if name.startswith("BNClassifier."))])
def test_a_docstring_has_an_example(name):
    assert ">>> " in section(inspect.getdoc((PUBLIC | METHODS)[name]), "Examples")


LONG = ("fit", "approximate", "functions", "result", "error_bound", "threshold", "planning", "comparison", "em")
"""The examples of the modules with these names take long to compile."""


@pytest.mark.long
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name.split(".")[-1] in LONG)) for name in WITH_EXAMPLES]
)
def test_the_examples_print_what_they_claim(name, tmp_path, monkeypatch):
    """An example starts with no names defined, as it does for a reader who pastes it."""
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for examples in doctest.DocTestFinder().find(importlib.import_module(name), globs={}):
        runner.run(examples)
    assert runner.tries and not runner.failures
