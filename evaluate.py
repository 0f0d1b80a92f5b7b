"""Score a run, also under other budgets or on another map: python evaluate.py --help."""

import sys

from cirl_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(command="evaluate"))
