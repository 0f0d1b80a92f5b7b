"""Errors and warnings, which carry their remedies as data.

Code tells them apart by their class, and never by their text. A remedy names arguments, which
Python words as `ridge=0.001` and the command line as `--ridge 0.001`.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Self

Spelling = Callable[[str, Any], str | None]

_place = ContextVar("place", default="")


def as_argument(name: str, value: object) -> str:
    """An argument as Python takes it."""
    return name if value is ... else f"{name}={value!r}"


class Remedy:
    """One thing to try: `advice` with a `{}` for each of its `arguments`.

    An argument whose value is `...` is only named, with no value suggested.
    """

    def __init__(self, advice: str, /, **arguments: object) -> None:
        self.advice, self.arguments = advice, arguments

    def _worded(self, spell: Spelling) -> str | None:
        words = [spell(name, value) for name, value in self.arguments.items()]
        return None if None in words else self.advice.format(*words)

    def __repr__(self) -> str:
        return f"Remedy({self._worded(as_argument)!r})"


class Message(str):
    """A `problem`, then those of its `remedies` whose arguments `spell` has words for."""

    problem: str
    remedies: tuple[Remedy, ...]

    def __new__(cls, problem: str, *remedies: Remedy, spell: Spelling = as_argument) -> Self:
        if isinstance(problem, Message):
            remedies, problem = (*problem.remedies, *remedies), problem.problem
        options = [words for remedy in remedies if (words := remedy._worded(spell))]
        advice = ", or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]]))
        text = f"{problem} {advice[0].upper()}{advice[1:]}." if advice else problem
        message = super().__new__(cls, text)
        message.problem, message.remedies = problem, remedies
        return message

    def _at(self, place: str) -> "Message":
        """The same, with `place` before its text."""
        return Message(place + self.problem, *self.remedies)


class _Explained(Exception):
    def __init__(self, message: str = "", *remedies: Remedy) -> None:
        super().__init__(Message(message, *remedies))

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        """A `Remedy` for each change of an argument that may help, and for its alternatives."""
        return Message(self.args[0]).remedies


class CirlError(_Explained):
    """The base of cirl's errors. Each is also a `ValueError` or a `RuntimeError`."""


class InputError(CirlError, ValueError):
    """An argument or a file cannot be used."""


class MissingExtraError(InputError, ImportError):
    """An optional package is not installed."""


class CirlWarning(_Explained, UserWarning):
    """The base of cirl's warnings."""

    _occasion: object = None  # Warnings with the same occasion differ only in their figures.

    @classmethod
    def _issue(cls, message: str, *remedies: Remedy, subject: str = "") -> None:
        """Warn at the first line outside cirl. `subject` is the budget or file that it is about."""
        warning = cls(Message(message, *remedies)._at(_place.get()))
        frame, level = sys._getframe(1), 2
        warning._occasion = (frame.f_code.co_filename, frame.f_lineno, subject)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("cirl_"):
            frame, level = frame.f_back, level + 1
        warnings.warn(warning, stacklevel=level)


class ModelWarning(CirlWarning):
    """A model may not mean what its author intends."""


def masking_quietly() -> AbstractContextManager[None]:
    """For a model whose terminal states keep their values on purpose, in case they are reopened."""
    return warnings.catch_warnings(action="ignore", category=ModelWarning)


def reworded(error: BaseException, spell: Spelling) -> str:
    """The text of any error or warning, with the arguments in its remedies spelled another way."""
    return Message(error.args[0], spell=spell) if isinstance(error, _Explained) else str(error)


@contextmanager
def about(place: str, **renamed: str) -> Iterator[None]:
    """Put `place` before the text of an error, and give its remedies the caller's arguments."""
    try:
        yield
    except CirlError as error:
        remedies = (
            Remedy(old.advice, **{renamed.get(k, k): x for k, x in old.arguments.items()})
            for old in error.remedies
        )
        error.args = (Message(place + Message(error.args[0]).problem, *remedies),)
        raise


@contextmanager
def wholly_about(place: str) -> Iterator[None]:
    """As `about`, for warnings too."""
    token = _place.set(place)
    try:
        with about(place):
            yield
    finally:
        _place.reset(token)


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Name the extra that the imports inside this block belong to, if they fail."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the extra cirl[{extra}] ({error}). In cirl's source folder, run "
            f'pip install ".[{extra}]"'
        ) from None


@contextmanager
def each_warning_once(note: Callable[[Warning], object], *, show: bool = False) -> Iterator[None]:
    """Give `note` the first warning of each occasion, and if `show`, display it as usual too."""
    seen, display = set(), warnings.showwarning

    def handle(warning: Any, *place: Any) -> None:
        if (occasion := getattr(warning, "_occasion", None) or str(warning)) not in seen:
            seen.add(occasion)
            note(warning)
            if show:
                display(warning, *place)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = handle  # type: ignore[assignment]
        yield
