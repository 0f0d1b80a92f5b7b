"""A stored policy to roll out in place of the optimal one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cirl_agents.errors import BudgetWarning
from cirl_agents.planning.budgets import broken_budgets
from cirl_agents.planning.evaluation import Evaluation, evaluate_policy
from cirl_agents.runs.storage.folder import load_run
from cirl_agents.runs.storage.sb3_files import read_sb3_policy
from cirl_agents.runs.transfer import require_same_spaces, require_same_steps
from cirl_agents.solvers.forward import Solution
from cirl_envs import CMDP
from cirl_envs.arrays import Floats
from cirl_envs.errors import InputError, about


def load_expert(path: Path, cmdp: CMDP) -> Evaluation:
    """What the policy of a run folder, an SB3 .zip file or an .npy table does in `cmdp`."""
    policy = _policy(path, cmdp)
    with about(f"--expert {path} does not suit the model: "):
        expert = evaluate_policy(cmdp, policy)
    if broken := broken_budgets(cmdp, expert.expected_costs):
        costs = " ".join(f"{cost:.4g}" for cost in expert.expected_costs)
        BudgetWarning._issue(
            f"The expert breaks a budget ({', '.join(broken)}): its costs are {costs}. No policy "
            "within the budgets can match it, which distorts the reward. Give --budgets the ones "
            "that it really faced."
        )
    return expert


def run_policy(path: Path, models: Sequence[CMDP], flag: str) -> Floats:
    """The policy in a run folder, which must be for one model of the same shape as these."""
    run = load_run(path)
    if run.cmdp is None or not isinstance(run.result, Solution):
        raise InputError(
            f"{flag} {path} has a policy for each of its tasks; give a run of one model."
        )
    for cmdp in models:
        require_same_spaces(run.cmdp, cmdp, flag, "Give --env the model of that run.")
        require_same_steps(run.result.policy, cmdp, flag, "Give --horizon that of the run.")
    return run.result.policy


def _policy(path: Path, cmdp: CMDP) -> Floats:
    if path.is_dir():
        return run_policy(path, [cmdp], "--expert")
    if path.suffix.lower() == ".zip":
        return read_sb3_policy(path, cmdp.allowed.shape)
    if path.suffix.lower() != ".npy":
        raise InputError(
            f"--expert is {path}; give a run folder, a Stable-Baselines3 .zip file, or an .npy "
            "file of (S, A) probabilities or (S,) actions."
        )
    try:
        # Mapped, so that the shape is checked before any memory is taken.
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError):
        raise InputError(f"{path} is no plain array of numbers; save it with numpy.save.") from None
