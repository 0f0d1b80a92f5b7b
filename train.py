"""Learn a reward under constraints, or solve a constrained MDP: python train.py --help."""

import sys

from cirl_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(command="train"))
