"""Writes a page of docstrings for each topic of reference/api.md, into reference/api/.

That page is the one list of the public names. A topic is a heading with lines that start with
"- Use:" or "- Results:". Users do not construct results, so those are shown with no signature.
The build warns of a public name that is not listed, and of a member that is not described.
"""

import inspect
import re
import typing
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from textwrap import indent
from typing import Any, NamedTuple

from sphinx.application import Sphinx
from sphinx.ext.autodoc.mock import mock
from sphinx.ext.napoleon import Config, GoogleDocstring
from sphinx.util.logging import getLogger
from sphinx.util.typing import ExtensionMetadata

LIST = "reference/api"
MODULES = ("cirl_envs", "cirl_envs.wrappers", "cirl_agents")
NAMES = re.compile(r"^- (Use|Results): (.*(?:\n  .*)*)", re.M)
STYLE = Config(
    napoleon_use_param=False,
    napoleon_custom_sections=[("Attributes", "params_style"), ("Raises", "params_style")],
)
ATTRIBUTES = re.compile(r"^Attributes:\n((?:    .*\n?)+)", re.M)
ENTRY = re.compile(r"^    (\w[\w, ]*): (.*(?:\n        .*)*)", re.M)
PROPERTY = property | cached_property

logger = getLogger(__name__)


class Public(NamedTuple):
    module: str
    value: Any


class Topic(NamedTuple):
    title: str
    names: list[tuple[str, bool]]  # each with whether it is a result

    @property
    def page(self) -> str:
        return "-".join(re.findall(r"\w+", self.title.lower()))


@cache
def public() -> dict[str, Public]:
    """Every public name. PyTorch is slow to import and optional, and no docstring needs it."""
    with mock(["stable_baselines3", "torch"]):
        return {
            name: Public(module.__name__, getattr(module, name))
            for module in map(import_module, MODULES)
            for name in module.__all__
        }


def topics(text: str) -> Iterator[Topic]:
    for section in re.split(r"^## ", text, flags=re.M)[1:]:
        if lines := NAMES.findall(section):
            names = [(x, kind == "Results") for kind, line in lines for x in quoted(line)]
            yield Topic(section.partition("\n")[0], names)


def quoted(text: str) -> list[str]:
    return re.findall(r"`(\w+)", text)


def path_of(name: str) -> str:
    return f"{public()[name].module}.{name}"


def own_docstring(value: Any) -> str:
    return inspect.cleandoc(value.__doc__ or "")


def as_rst(docstring: str, local: set[str]) -> str:
    """Backticks become code, or a link for a public name that is no `local` argument or member."""

    def convert(match: re.Match[str]) -> str:
        code, suffix = match.groups()
        if code is None:
            return "\\" + match[0]
        linked = code in public() and code not in local
        text = f":py:obj:`~{path_of(code)}`" if linked else f"``{code}``"
        return text + (f"\\ {suffix}" if suffix else "")

    # Outside backticks, bars, asterisks and underscores are mathematics, and never markup.
    # Nor does the "N." of "episodes: N." start a numbered list.
    escaped = re.sub(r"`([^`]+)`([\w(\[]?)|[|*\\]|_\b|(?<=: \w)\.", convert, docstring)
    return str(GoogleDocstring(escaped, STYLE)).replace("** -- ", "**: ")


def signatures(name: str, function: Any) -> list[str]:
    """Without the types of the arguments, which are long unions that the docstring puts better."""
    found = [inspect.signature(function)]
    if any(x.kind is x.VAR_POSITIONAL for x in found[0].parameters.values()):
        forms = map(inspect.signature, typing.get_overloads(function))
        found = [form for form in forms if "**" not in str(form)] or found
    lines = []
    for signature in found:
        shown = [x for x in signature.parameters.values() if x.name != "self" and x.name[0] != "_"]
        text = str(inspect.Signature([x.replace(annotation=x.empty) for x in shown]))
        text = text.replace("=Ellipsis", "=...").replace("=<factory>", "=...")
        returned = getattr(signature.return_annotation, "__name__", signature.return_annotation)
        lines.append(name + text + (f" -> ~{path_of(returned)}" if returned in public() else ""))
    return lines


def directive(kind: str, lines: list[str], body: str, options: str = "") -> str:
    head = "\n   ".join(lines)
    return f".. py:{kind}:: {head}\n{indent(options, '   ')}\n\n{indent(body, '   ')}\n\n"


def function_entry(kind: str, name: str, function: Any, docstring: str, local: set[str]) -> str:
    lines = signatures(name, function)
    local = local | set(inspect.signature(function).parameters)
    options = ":classmethod:" if inspect.ismethod(function) else ""
    return directive(kind, lines, as_rst(docstring, local), options)


def attributes_of(bases: list[type]) -> tuple[str, set[str]]:
    """The `Attributes` of a class and then those that it inherits, and the names in them."""
    entries, seen = [], set[str]()
    for base in bases:
        for names, words in ENTRY.findall("".join(ATTRIBUTES.findall(own_docstring(base)))):
            if new := [name for name in names.split(", ") if name not in seen]:
                entries.append(f"    {', '.join(new)}: {words}")
                seen.update(new)
    return "\n".join(["Attributes:", *entries]) if entries else "", seen


def class_entry(name: str, kind: type, result: bool) -> str:
    bases = [base for base in kind.__mro__ if base.__module__.startswith("cirl_")]
    attributes, described = attributes_of(bases)
    docstring = ATTRIBUTES.sub("", own_docstring(kind))
    described |= set(quoted(docstring))
    described.update(x for names, _ in ENTRY.findall(docstring) for x in names.split(", "))
    declared = [x for base in bases for x in (*inspect.get_annotations(base), *vars(base))]
    members = dict.fromkeys(x for x in declared if x[0] != "_")
    local = set(members) | (set() if result else set(inspect.signature(kind.__init__).parameters))

    body = as_rst(f"{docstring}\n\n{attributes}", local) + "\n\n"
    if parents := [x.__name__ for x in bases[1:] if x.__name__ in public()]:
        body += f":Base class: :py:obj:`~{path_of(parents[0])}`\n\n"
    for member in members:
        if parents and issubclass(kind, BaseException) and member not in vars(kind):
            continue  # `remedies` is shown once, on the base class.
        values = [vars(base)[member] for base in bases if member in vars(base)]
        values = [x for x in values if inspect.isroutine(x) or isinstance(x, PROPERTY)]
        words = next(filter(None, map(own_docstring, values)), "")
        overrides = any(member in vars(base) for base in kind.__mro__ if base not in bases)
        if words and isinstance(values[0], PROPERTY):
            body += directive("property", [member], as_rst(words, local))
        elif words:
            body += function_entry("method", member, getattr(kind, member), words, local)
        elif member not in described and not overrides:
            logger.warning(f"No docstring describes {name}.{member}.")

    if issubclass(kind, BaseException):
        return directive("exception", [name], body)
    bare = result or typing.Protocol in kind.__bases__
    constructor = kind.__init__ if inspect.isfunction(kind.__init__) else lambda: None
    return directive("class", [name] if bare else signatures(name, constructor), body)


def page_of(topic: Topic) -> str:
    text = f"{topic.title}\n{'=' * len(topic.title)}\n\n"
    text += f"The :doc:`overview </{LIST}>` explains the symbols and the common arguments.\n\n"
    for name, result in topic.names:
        module, value = public()[name]
        text += f".. py:currentmodule:: {module}\n\n"
        if not value.__doc__:
            logger.warning(f"{name} has no docstring.")
        if inspect.isclass(value):
            text += class_entry(name, value, result)
        else:
            text += function_entry("function", name, value, own_docstring(value), set())
    return text


def write_pages(app: Sphinx) -> None:
    found = list(topics((app.srcdir / f"{LIST}.md").read_text("utf-8")))
    listed = {name for topic in found for name, _ in topic.names}
    for name in sorted(public().keys() - listed):
        logger.warning(f"{name} is public, so add it to a topic in docs/{LIST}.md.")
    if unknown := sorted(listed - public().keys()):
        raise ValueError(f"docs/{LIST}.md lists names that are not public: {', '.join(unknown)}.")

    folder = app.srcdir / LIST
    folder.mkdir(exist_ok=True)
    pages = {folder / f"{topic.page}.rst": page_of(topic) for topic in found}
    for stale in set(folder.glob("*.rst")) - pages.keys():
        stale.unlink()
    for path, text in pages.items():
        if not path.exists() or path.read_text("utf-8") != text:
            path.write_text(text, "utf-8")


def link_list(app: Sphinx, docname: str, source: list[str]) -> None:
    """On the site, each name in the list is a link, and the topics are the list's subpages."""
    if docname != LIST:
        return

    def link(name: re.Match[str]) -> str:
        return f"{{py:obj}}`~{path_of(name[1])}`"

    pages = "".join(f"api/{topic.page}\n" for topic in topics(source[0]))
    linked = NAMES.sub(lambda line: re.sub(r"`(\w+)`", link, line[0]), source[0])
    source[0] = f"{linked}\n```{{toctree}}\n:hidden:\n\n{pages}```\n"


def setup(app: Sphinx) -> ExtensionMetadata:
    app.connect("builder-inited", write_pages)
    app.connect("source-read", link_list)
    return {"parallel_read_safe": True}
