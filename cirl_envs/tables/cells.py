"""A table's columns as numbers, flags or labels. Each distinct text is looked at once."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from cirl_envs.arrays import Floats, Ints
from cirl_envs.tables.reading import MISSING, Table, is_number, may_group_thousands

_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n"), 0.0)
_FORMULA = re.compile(r"'*[-=+@\t\r]")
_WHOLE = re.compile(r"(-?\d+)[.,](00?|0{4,})")
_SCIENTIFIC = re.compile(r"-?\d\.\d+e\+[01]\d")  # as numpy.savetxt writes even whole numbers


@dataclass(frozen=True)
class Coded:
    """A column as `labels[codes]`, in order of first appearance. An empty cell has code -1."""

    codes: Ints
    labels: list[str]


def as_text(label: str) -> str:
    """`label` behind an apostrophe if a spreadsheet would take it for a formula."""
    return f"'{label}" if _FORMULA.match(label) else label


def read_labels(table: Table, header: str) -> Coded:
    """Cells as text, without surrounding spaces or `as_text`'s apostrophe, and 3.0 as 3."""
    import pandas as pd

    codes, distinct = pd.factorize(table.frame[header])
    texts = [_tidy(cell) for cell in distinct.tolist()]
    # Among numbers NA means missing; among words it may be a label, as None may be an action.
    numeric = all(is_number(text) or text in MISSING for text in texts)
    blank = set(MISSING if numeric and any(map(is_number, texts)) else [""])
    merged, labels = pd.factorize(np.array([None if t in blank else t for t in texts], object))
    return Coded(np.append(merged, -1).astype(np.int32)[codes], labels.tolist())


def holds_numbers(table: Table, header: str) -> bool:
    """Whether pandas has already read every cell as a number."""
    return table.frame[header].dtype.kind in "iuf"


def has_words(table: Table, header: str) -> bool:
    """Whether any cell is neither a number nor empty."""
    labels = [] if holds_numbers(table, header) else read_labels(table, header).labels
    return not all(map(is_number, labels))


def read_numbers(table: Table, header: str) -> Any:
    """Finite numbers, as integers if they are stored so. An empty cell is NaN."""
    column = table.frame[header]
    if not holds_numbers(table, header):
        coded = read_labels(table, header)
        values = _parse(table, header, coded)[coded.codes]
    elif isinstance(column.dtype, np.dtype):
        values = column.to_numpy()
    else:
        values = column.to_numpy(float, na_value=np.nan)
    if values.dtype.kind == "f" and (bad := np.isinf(values)).any():
        raise table.error(bad.argmax(), f"{header!r} is infinite; give a finite number.")
    return values


def read_whole_numbers(table: Table, header: str) -> Any:
    """`read_numbers`, with fractions refused."""
    values = read_numbers(table, header)
    if values.dtype.kind == "f" and (bad := np.floor(values) < values).any():
        raise table.error(
            bad.argmax(), f"{header!r} is {values[bad.argmax()]}, but must be a whole number."
        )
    return values


def read_flags(table: Table, header: str) -> Floats:
    """1 for true and 0 for false. An empty cell is NaN."""
    column = table.frame[header]
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy(float)
        if ((values == 0) | (values == 1)).all():
            return values
    coded = read_labels(table, header)
    for code, label in enumerate(coded.labels):
        if label.casefold() not in _FLAGS and label not in MISSING:
            problem = f"{header!r} is {label[:40]!r}; write true or false, or 1 or 0."
            raise table.error((coded.codes == code).argmax(), problem)
    flags = [_FLAGS.get(label.casefold(), np.nan) for label in coded.labels]
    return np.array([*flags, np.nan])[coded.codes]


def require_cells(table: Table, header: str, empty: Any) -> None:
    """Refuse the first row that is marked as `empty`."""
    if empty.any():
        raise table.error(
            empty.argmax(),
            f"the {header!r} cell is missing ({empty.sum():,} in all). Fill it in or remove "
            "the row.",
        )


def _tidy(cell: object) -> str:
    text = unicodedata.normalize("NFC", str(cell)).strip()
    if text[:1] == "\N{MINUS SIGN}" and is_number(text[1:]):
        text = f"-{text[1:]}"
    if text[-1:] == "0" and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    if "e+" in text and _SCIENTIFIC.fullmatch(text) and not Decimal(text) % 1:
        return str(int(Decimal(text)))
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def _parse(table: Table, header: str, coded: Coded) -> Floats:
    """The value of each label, then NaN."""
    texts = [label.replace("\N{MINUS SIGN}", "-") for label in coded.labels]
    clear = [text for text in texts if is_number(text) and not may_group_thousands(text)]
    decimal = table.decimal or ("," if any("," in text for text in clear) else ".")
    values = np.full(len(texts) + 1, np.nan)
    for code, text in enumerate(texts):
        if text in MISSING:
            continue
        if text.casefold() in ("true", "false"):
            values[code] = _FLAGS[text.casefold()]
        elif not is_number(text):
            problem = f"{header!r} is {text[:40]!r}; write a plain number, such as 1234.5."
            raise table.error((coded.codes == code).argmax(), problem)
        elif decimal not in text and may_group_thousands(text):
            problem = (
                f"{header!r} is {text!r}, whose mark may be decimal or separate thousands; save "
                "numbers without thousands separators and with a decimal point."
            )
            raise table.error((coded.codes == code).argmax(), problem)
        else:
            values[code] = float(text.replace(",", "."))
    return values
