"""Digests of functions and objects that change with their code, and not from run to run."""

import ast
import dis
import hashlib
import io
import site
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_CIRL = ("cirl_agents", "cirl_envs")
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__"}


class Fingerprints:
    """Digests that share one reading of the source files.

    What a script or notebook defines counts by its bytecode and the values that it refers to. What
    can be imported counts by the source of its package, and of those that this imports. Installed
    packages count by name alone, except for cirl.
    """

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}  # A digest for each top-level module met.
        self.modules: dict[str, bytes] = {}  # The text of those that are a single file.
        self._imports: dict[str, set[str]] = {}

    def of(self, value: object) -> str:
        """The digest of `value`, which must be something that cloudpickle can send."""
        file = io.BytesIO()
        pickler = _Pickler(file, self)
        pickler.dump(value)
        sources = self.of_modules(pickler.modules)
        return hashlib.sha256(file.getvalue() + repr(sources).encode()).hexdigest()

    def of_modules(self, names: Iterable[str]) -> dict[str, str]:
        """The digests of these modules' sources, and of all that they import."""
        reached: set[str] = set()
        waiting = {name.partition(".")[0] for name in names}
        while waiting:
            reached.add(name := waiting.pop())
            if name not in self._imports:
                self._imports[name] = self._read(name)
            waiting |= self._imports[name] - reached
        return {name: self.sources[name] for name in sorted(reached) if name in self.sources}

    def _read(self, name: str) -> set[str]:
        if (origin := _own_source(name)) is None:
            return set()
        files = sorted(origin.rglob("*.py")) if origin.is_dir() else [origin]
        texts = [file.read_bytes() for file in files]
        self.sources[name] = hashlib.sha256(b"\0".join(texts)).hexdigest()
        if origin.is_file():
            self.modules[origin.name] = texts[0]
        return set(_CIRL) if name in _CIRL else {x for text in texts for x in _imported(text)}


def _own_source(name: str) -> Path | None:
    """The file or folder of a top-level module that its user may edit."""
    if name in sys.stdlib_module_names or name == "__main__" or not name.isidentifier():
        return None
    try:
        spec = find_spec(name)
    except ValueError:  # A module that was made in memory.
        return None
    if spec is None:
        return None
    folders = list(spec.submodule_search_locations or ())
    origin = Path(folders[0] if folders else spec.origin or "")
    homes = (*site.getsitepackages(), site.getusersitepackages())
    installed = name not in _CIRL and any(origin.is_relative_to(home) for home in homes)
    return origin if not installed and (folders or origin.suffix == ".py") else None


def _imported(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # It fails when a cell imports it, if any does.
        return set()
    names = [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    names += [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom) and not x.level]
    return {name.partition(".")[0] for name in names}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out file names, line numbers and the order of sets. Its output is only ever hashed."""

    def __init__(self, file: io.BytesIO, fingerprints: Fingerprints) -> None:
        super().__init__(file, protocol=5)
        self.modules: set[str] = set()
        self._fingerprints = fingerprints
        self._seen: dict[int, int] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:
            return sys.intern(value)  # Equal strings pickle alike only if they are one object.
        if type(value) in (set, frozenset):
            return ["set", *sorted(map(self._fingerprints.of, value))]
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return ["module", value.__name__]
        if isinstance(value, CodeType):
            self.modules |= _operands(value, "IMPORT_NAME")
            arguments = (value.co_varnames, value.co_argcount, value.co_kwonlyargcount)
            return [value.co_code, value.co_consts, value.co_names, *arguments]
        if not isinstance(value, FunctionType | type):
            wraps = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
            return ["wrapper", value.__wrapped__] if wraps else None
        module = value.__module__ or "__main__"
        found: Any = sys.modules.get(module)
        for part in value.__qualname__.split("."):
            found = getattr(found, part, None)
        if module != "__main__" and (found is value or module == "builtins"):
            self.modules.add(module)
            return ["imported", module, value.__qualname__]
        if id(value) in self._seen:
            return ["again", self._seen[id(value)]]
        self._seen[id(value)] = len(self._seen)
        if isinstance(value, type):
            own = vars(value).keys() - _BOOKKEEPING - {"_abc_impl"}
            return [value.__name__, value.__bases__, [(x, vars(value)[x]) for x in sorted(own)]]
        names = _operands(value.__code__, "LOAD_GLOBAL", "LOAD_NAME") & value.__globals__.keys()
        used = [(name, value.__globals__[name]) for name in sorted(names)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used]


def _operands(code: CodeType, *operations: str) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname in operations}
    inner = (_operands(x, *operations) for x in code.co_consts if isinstance(x, CodeType))
    return own.union(*inner)
