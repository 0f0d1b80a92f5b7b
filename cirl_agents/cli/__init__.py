"""The command line: arguments in, tables and progress out.

Nothing heavy is imported before the arguments are parsed, so that --help is instant.
"""

import io
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from cirl_agents.cli import flags
from cirl_agents.cli.help import GROUPS, grouped_help
from cirl_agents.cli.terminal import say
from cirl_agents.runs.settings import EvaluateConfig, TrainConfig, as_flag

# Each is a module of this package with a dataclass `Arguments` and a function `run`.
COMMANDS = {
    "train": "learn a reward under budgets, or solve a constrained MDP",
    "evaluate": "score a run, also under other budgets or on another map",
    "sweep": "train over a grid of settings and seeds, here or on a Dask cluster",
    "dashboard": "list the W&B workspace's panels, or save it to a project",
    "reproduce": "compute the paper's Table 1 and Figures 1 to 4",
}


def main(arguments: Sequence[str] | None = None, *, command: str | None = None) -> int:
    """Run `cirl COMMAND ...`, or a script that is one `command`, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows redirects in a code page with no Greek.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    prog = f"{command}.py"
    if command is None:
        command = arguments.pop(0) if arguments else ""
        prog = f"cirl {command}"
    if command not in COMMANDS:
        asked = command in ("-h", "--help")
        lines = [f"  {name:<11}{job}" for name, job in COMMANDS.items()]
        usage = ["usage: cirl COMMAND [--help] ...", "", *lines]
        print(*usage, sep="\n", file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2

    module = import_module(f"{__name__}.{command}")
    if command in GROUPS and {"-h", "--help"} & {*arguments}:
        print(grouped_help(module.Arguments, GROUPS[command], prog), end="")
        return 0
    given = flags.parse(module.Arguments, arguments, prog)
    from cirl_envs.errors import CirlError, each_warning_once, reworded

    spell = partial(as_flag, settings=EvaluateConfig if command == "evaluate" else TrainConfig)
    try:
        with each_warning_once(lambda warning: say("Warning", reworded(warning, spell))):
            return int(module.run(given))
    except (CirlError, ValueError, OSError, ImportError) as error:
        say("Error", reworded(error, spell))
    except MemoryError:
        say("Error", "Out of memory. Use a smaller model, or fewer features or episodes.")
    except KeyboardInterrupt:
        say("Interrupted", "The work is unfinished.")
        return 130
    return 1
