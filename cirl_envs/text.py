"""A model and the agent's place in it, as text for a terminal."""

from cirl_envs.cmdp import CMDP
from cirl_envs.display import printable
from cirl_envs.landmarks import find_landmarks

_WINDOW = 60  # cells shown each way
_COLOURS = (41, 45, 43, 42)  # ANSI backgrounds: red, magenta, yellow, green


def describe(cmdp: CMDP, *, state: int | None = None) -> str:
    """The map with the agent as `@` and hazards in colour, then a line on the state and each cost.

    A large map is cut to the part around the agent. A model with no layout gets the lines alone.
    """
    marks = find_landmarks(cmdp, state)
    lines, symbols = [], [set[str]() for _ in cmdp.constraint_names]
    if cmdp.layout is not None:
        rows, columns = marks.window(state, _WINDOW)
        for row in rows:
            line = ""
            for cell in (row * marks.width + column for column in columns):
                symbol = printable(cmdp.layout.symbols[cmdp.layout.kinds.item(cell)])
                costs = marks.hazards[cell].nonzero()[0]
                for cost in costs:
                    symbols[cost].add(symbol)
                symbol = "@" if cell == state else symbol
                line += _coloured(symbol, costs[0]) if len(costs) else symbol
            lines.append(line)
        if max(marks.height, marks.width) > _WINDOW:
            lines.append(
                f"rows {rows[0]}-{rows[-1]} and columns {columns[0]}-{columns[-1]} "
                f"of {marks.height} x {marks.width}"
            )
    if state is not None:
        name = f" ({printable(cmdp.state_names[state])})" if cmdp.state_names else ""
        end = ", terminal" * cmdp.terminal.item(state) + ", absorbing" * marks.absorbing.item(state)
        lines.append(f"state {state}{name} of {cmdp.n_states}{end}")
    for cost, name in enumerate(cmdp.constraint_names):
        line = f"{_coloured(printable(name), cost)}: budget {cmdp.budgets[cost]:g}"
        if 0 < len(symbols[cost]) <= 5:
            line += f", on {' '.join(sorted(symbols[cost]))}"
        if state is not None and marks.hazards[state, cost]:
            line += ", charged here"
        lines.append(line)
    return "\n".join(lines) + "\n"


def _coloured(text: str, cost: int) -> str:
    return f"\x1b[{_COLOURS[cost % len(_COLOURS)]}m{text}\x1b[0m"
