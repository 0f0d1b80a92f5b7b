"""The settings of a run, which are also its command line. Imports nothing heavy."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Learn a reward from demonstrations under budgets, or solve a constrained MDP."""

    task: Literal["irl", "rl"] = "irl"
    """irl learns a reward; rl finds the best policy for the model's own reward."""
    env: str = "cirl/PaperGrid-v0"
    """A Gymnasium id, a .toml map or an .npz model."""
    demos: Path | None = None
    """A file of demonstrations. Without one, the model's optimal policy is rolled out."""
    episodes: int | None = None
    """How many episodes to roll out without --demos. By default 1,000, or fewer long ones."""
    budgets: tuple[float, ...] | None = None
    """One budget for each cost, in place of the model's; inf switches one off."""
    discount: float | None = None
    """A discount in place of the model's."""
    regularizer: str = "entropy"
    """What keeps the policy stochastic: entropy, kl, tsallis, occupancy-l2, occupancy-entropy,
    none, or your own as module:Name."""
    regularizer_weight: float = 1.0
    """The regularizer's weight β. Learned rewards scale with it."""
    reference: Path | None = None
    """For --regularizer kl, a run folder whose policy is the reference. By default uniform."""
    features: Literal["auto", "contrasts", "cells", "states", "boundary", "state-actions"] = "auto"
    """What the reward is linear in. auto is state-actions, or on a map contrasts: each kind of
    cell against plain ground."""
    bound: Literal["l1", "l2", "linf", "none"] = "l1"
    """The ball that holds the weights."""
    radius: float | None = None
    """The ball's radius. By default the least that explains the demonstrations."""
    ridge: float = 0.0
    """λ of a penalty λ‖w‖²/2 on the weights."""
    solver: Literal["auto", "newton", "npg", "gda", "lp"] = "auto"
    """auto picks the fastest that fits the regularizer."""
    updates: Literal["extragradient", "alternating", "simultaneous"] | None = None
    """For --solver gda, the order of its updates. By default extragradient."""
    step_size: float | None = None
    """A fixed step for --solver npg or gda, which otherwise find their own."""
    tol: float | None = None
    """The residual at which the solver stops. Each solver has its own default."""
    max_steps: int | None = None
    """The most steps the solver may take. Each solver has its own default."""
    seed: int = 0
    """Seeds the rollouts."""
    out: Path | None = None
    """The run's folder, which must be new or empty. By default a new one under runs/."""
    wandb: Literal["online", "offline", "disabled"] | None = None
    """By default WANDB_MODE, or else online if you are logged in and offline if not."""
    wandb_project: str | None = None
    """By default WANDB_PROJECT, or else cirl."""

    def __post_init__(self) -> None:
        _require_positive(self, "episodes", "regularizer_weight", "radius", "step_size", "tol")
        _require_positive(self, "seed", "ridge", "max_steps", or_zero=True)
        if self.task == "rl" and self.demos is not None:
            raise ValueError("--task rl learns nothing from --demos; drop one of the two.")
        if self.bound == "none" and self.radius is not None:
            raise ValueError("--bound none has no --radius; drop one of the two.")
        if self.step_size is not None and self.solver not in ("npg", "gda"):
            raise ValueError("--step-size belongs to --solver npg or gda; add one, or drop it.")
        if self.updates is not None and self.solver != "gda":
            raise ValueError("--updates belongs to --solver gda; add that, or drop it.")
        if self.reference is not None and self.regularizer != "kl":
            raise ValueError("--reference belongs to --regularizer kl; add that, or drop it.")


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig:
    """Score a run exactly and by rollouts, under its own or other budgets, or on another map."""

    env: str | None = None
    """A Gymnasium id, a .toml map or an .npz model in place of the run's, with its own budgets."""
    budgets: tuple[float, ...] | None = None
    """One budget for each cost; inf switches one off."""
    unconstrained: bool = False
    """Switch every budget off."""
    policy: Literal["auto", "stored", "replanned"] = "auto"
    """Score the run's stored policy, or plan again. auto plans again when a learned reward meets
    another model or other budgets."""
    episodes: int | None = None
    """How many episodes to roll out; 0 for none. By default 1,000, or fewer long ones."""
    seed: int = 0
    """Seeds the rollouts."""

    def __post_init__(self) -> None:
        _require_positive(self, "episodes", "seed", or_zero=True)
        if self.episodes == 1:
            raise ValueError("--episodes 1 gives no interval; use at least 2, or 0 for none.")
        if self.unconstrained and self.budgets is not None:
            raise ValueError("Give --budgets or --unconstrained, not both.")


@dataclass(frozen=True, kw_only=True)
class ReproduceConfig:
    """Compute the paper's Table 1, beside the printed values, and its Figures 1 to 4."""

    episodes: tuple[int, ...] = (10, 100, 1_000, 10_000)
    """The sizes of Figure 4's data sets."""
    seeds: int = 10
    """How many data sets of each size."""
    out: Path | None = None
    """The folder, which must be new or empty. By default a new one under runs/."""
    wandb: Literal["online", "offline", "disabled"] | None = None
    """By default WANDB_MODE, or else online if you are logged in and offline if not."""
    wandb_project: str | None = None
    """By default WANDB_PROJECT, or else cirl."""

    def __post_init__(self) -> None:
        _require_positive(self, "seeds")
        if min(self.episodes, default=0) < 1:
            raise ValueError("--episodes needs one or more numbers, each at least 1.")


def _require_positive(config: object, *names: str, or_zero: bool = False) -> None:
    for name in names:
        value = getattr(config, name)
        if value is not None and not (0 < value < math.inf or (or_zero and value == 0)):
            wanted = "zero or more" if or_zero else "above zero"
            flag = name.replace("_", "-")
            raise ValueError(f"--{flag} is {value}, but must be finite and {wanted}.")
