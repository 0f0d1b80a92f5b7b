"""The settings of a run, which are also its command line. Imports nothing heavy."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from cirl_agents.runs.parsing import (
    ESTIMATE,
    is_code,
    is_file,
    is_pattern,
    named_budgets,
    parse_columns,
    parse_env_options,
    parse_signs,
)

DEFAULT_ENV = "cirl/PaperGrid-v0"
LEARNERS = ("ppo", "sampled-npg")
READY_FEATURES = ("auto", "contrasts", "cells", "states", "boundary", "state-actions")
READY_CANDIDATES = ("states", "state-actions", "cells")
BY_CELL = ("cells", "contrasts")  # These follow the cells' symbols to another map.
METHODS = ("constrained", "ignore-budgets", "cloning")
OWN_REWARD = "model"  # as --offset

_NO_TABLE = "an environment with no table, or to --way grid, explore or samples"
_SEVERAL = "several tasks, as with --columns task=HEADER, or to routes"

_OF_A_FIT = ["estimator", "features", "offset", "signs", "contrasts", "bound", "radius", "ridge"]
_OF_A_FIT += ["held_out", "intervals", "cluster", "solver", "tol", "max_steps"]

# The public class behind each value of a flag.
CLASSES = {
    "bound": {"l1": "L1Ball", "l2": "L2Ball", "linf": "LinfBall"},
    "solver": {"newton": "Newton", "npg": "NPG", "gda": "OccupancyGDA", "lp": "LP"},
    "regularizer": {
        "entropy": "Entropy",
        "kl": "KL",
        "tsallis": "Tsallis",
        "occupancy-l2": "OccupancyL2",
        "occupancy-entropy": "OccupancyEntropy",
    },
}


@dataclass(frozen=True, kw_only=True)
class Tracking:
    """Where in Weights & Biases a command's runs go."""

    wandb: Literal["online", "offline", "disabled"] | None = None
    """By default WANDB_MODE, or else online if you are logged in and offline if not."""
    wandb_project: str | None = None
    """By default WANDB_PROJECT, or else cirl."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Tracking):
    """Learn a reward from demonstrations under budgets, or solve a constrained MDP."""

    task: Literal["irl", "rl"] = "irl"
    """irl learns a reward; rl finds the best policy for the model's own reward."""
    method: str = "constrained"
    """How to learn from the expert. constrained fits a reward under the budgets. ignore-budgets
    fits one as if there were none, though the expert keeps them. cloning copies the logged choices.
    module:Name fits with your own estimator."""
    env: str | None = None
    """A Gymnasium id, a .toml map, an .npz model or a table of transitions. By default the model
    is estimated from --demos, or without those it is cirl/PaperGrid-v0. 'maps/{task}.toml' gives
    a file to each value of the log's column task."""
    env_options: tuple[str, ...] = ()
    """Arguments of the environment that --env names, as in: size=1000 map_seed=3. For a table, or
    the tables of a network, the headers, as in: state=from next_state=to"""
    way: Literal["auto", "table", "grid", "explore", "samples"] = "auto"
    """How to go about a Gymnasium id: by its own table, on a grid over a few continuous dimensions,
    by exploring finitely many observations, or from samples alone. auto is the first that suits."""
    grid: tuple[int | str, ...] = ()
    """The points on each axis of the environment's own grid, as in: 81 65. Or module:Name, a dict
    with the axes, actions and other arguments of discretize."""
    demos: Path | None = None
    """A file of demonstrations, or a Minari id. Without one, the optimal policy is rolled out."""
    expert: Path | None = None
    """A policy to roll out in place of the optimal one: a run folder, a Stable-Baselines3 .zip
    file, or an .npy file of (S, A) probabilities or (S,) actions. With no table: a run folder, an
    .npz file of save_learned, or an agent as module:Name."""
    columns: tuple[str, ...] = ()
    """The headers of the log or the trips, as in: episode=bus state=mileage costs=wear,fuel. With
    task=HEADER, one reward is fitted to several tasks."""
    first_step: int | None = None
    """The log's step number at which a horizon starts, such as 0, 1 or a year."""
    links: Path | None = None
    """A network's table of links, or a .tntp file, on which to fit the routes of --trips."""
    turns: Path | None = None
    """The network's table of turns. By default each link leads to all that leave its end."""
    nodes: Path | None = None
    """A table of the nodes' coordinates, for the picture of the flows."""
    trips: Path | None = None
    """A table of trips on --links, with a row for each link or node."""
    costs: tuple[str, ...] = ()
    """The network's attributes that count as costs. With no table, functions of observations and
    actions as module:Name, which add to the environment's costs."""
    episodes: int | None = None
    """How many episodes to roll out without --demos. By default 1,000, or fewer long ones. With
    no table, also how many check the result."""
    budgets: tuple[float | str, ...] | None = None
    """One budget for each cost, in place of the model's, or NAME=VALUE for some of them; inf
    switches one off. estimate, alone or as a value, learns them from the episodes; an expert that
    is rolled out keeps the model's."""
    pooled_budgets: tuple[str, ...] = ()
    """NAME=VALUE limits on mean costs over the episodes of all tasks, or over all trips. A value
    may be estimate, and that word alone stands for every cost."""
    discount: float | None = None
    """A discount in place of the model's; at 1, sums are totals over an episode. A table or an
    estimated model needs one, and an environment that states none has 0.99. With --horizon,
    these three default to 1."""
    horizon: int | None = None
    """The most steps in an episode, in place of the model's. The policy depends on the step."""
    unseen: Literal["pool", "forbid", "stay"] = "pool"
    """In an estimated model, whether an action never logged in a state moves as that state and
    that action do elsewhere, is forbidden there, or stays in place. pool also steadies the rarely
    logged ones."""
    estimator: Literal["auto", "likelihood", "occupancy"] = "auto"
    """occupancy is the paper's. auto is likelihood for --demos or estimated budgets, if the
    regularizer and solver allow it, and otherwise occupancy."""
    regularizer: str = "auto"
    """What keeps the policy stochastic: entropy, kl, tsallis, occupancy-l2, occupancy-entropy,
    none, or your own as module:Name. auto is entropy, or none for a learner of --task rl."""
    regularizer_weight: float = 1.0
    """The regularizer's weight β. Learned rewards scale with it."""
    reference: Path | None = None
    """For --regularizer kl, a run folder whose policy is the reference. By default uniform."""
    features: str = "auto"
    """What the reward is linear in: a table's file, or contrasts, cells, states, boundary or
    state-actions. auto is the last, or on a map contrasts: each kind of cell against plain ground.
    A file's name may have {task}. For routes, name the network's attributes, as in: km,minutes.
    With no table, a function of observations and actions as module:Name, or by default the
    environment's own."""
    reward: str = "linear"
    """linear in the features, neural for a small network, or your PyTorch module as module:Name."""
    feature_columns: tuple[str, ...] = ()
    """The feature table's own headers, as in: state=mileage features=wear,price"""
    offset: str | None = None
    """A known part of the reward: model for the model's own, or a table like that of --features
    with one column of values."""
    signs: tuple[str, ...] = ()
    """FEATURE=-1 keeps a weight at or below zero, and FEATURE=1 at or above it."""
    contrasts: tuple[str, ...] = ()
    """Differences of two weights to give intervals for, as in: 'gravel - road'"""
    candidates: str | None = None
    """Learn the constraints, from these possible costs: states, state-actions, cells, or a table's
    file. The reward is the model's, or with --features it is learned too."""
    bound: Literal["auto", "l1", "l2", "linf", "none"] = "auto"
    """The ball that holds the weights. auto is l1 for the occupancy estimator. For the likelihood
    it is none, with a weak ridge only if no finite weights fit best."""
    radius: float | None = None
    """The ball's radius. By default just wide enough to explain the demonstrations."""
    ridge: float | Literal["cv"] = 0.0
    """λ of a penalty λ‖w‖²/2 on the weights, or cv to choose it by cross-validation."""
    held_out: bool = False
    """Also report the log-likelihood of held-out episodes, which takes five more fits."""
    hold_out: Literal["episodes", "tasks"] = "episodes"
    """tasks scores whole held-out tasks or destinations. It implies --held-out."""
    intervals: Literal["auto", "information", "outer-product", "clustered", "bootstrap", "none"] = (
        "auto"
    )
    """How the likelihood's 95% intervals are found. auto is clustered if the log has groups, and
    otherwise information."""
    cluster: str | None = None
    """The log's column, such as the subject, that groups episodes for intervals and folds."""
    solver: Literal["auto", "newton", "npg", "gda", "lp", "ppo", "sampled-npg"] = "auto"
    """auto picks the fastest that fits the regularizer. ppo and sampled-npg learn from samples
    alone: a policy, or with --way samples a reward too."""
    steps: int | None = None
    """How many environment steps a learner or exploring takes. Each has its own default."""
    confidence: float | None = None
    """Such as 0.95, the chance with which a learner of --task rl is to keep every budget. By
    default it aims at each one."""
    updates: Literal["extragradient", "alternating", "simultaneous"] | None = None
    """For --solver gda, the order of its updates. By default extragradient."""
    step_size: float | None = None
    """A fixed step for --solver npg or gda, which otherwise find their own."""
    tol: float | None = None
    """The residual at which the solver stops. Each solver has its own default."""
    max_steps: int | None = None
    """The most steps the solver may take. Each solver has its own default."""
    seed: int = 0
    """Seeds the rollouts, the folds, the bootstrap and the learners."""
    out: Path | None = None
    """The run's folder, which must be new or empty. By default a new one under runs/."""
    wandb_group: str | None = None
    """The W&B group of related runs. By default WANDB_RUN_GROUP, or else none."""

    def __post_init__(self) -> None:
        _require_positive(self, "episodes", "regularizer_weight", "radius", "step_size", "tol")
        _require_positive(
            self, "seed", "max_steps", *["ridge"] * (self.ridge != "cv"), or_zero=True
        )
        _check_model_flags(self)
        self._check_routes()
        self._check_method()
        self._check_way()
        self._check_reward()
        named = self.features in READY_FEATURES or is_code(self.features)
        if not (self.on_roads or named or Path(self.features).suffix):
            raise ValueError(
                f"--features is {self.features!r}; give a .csv or .tsv file, or one of "
                f"{', '.join(READY_FEATURES)}."
            )
        parse_columns(self.feature_columns, "--feature-columns")
        learner, log, solver = self.solver in LEARNERS, self.demos is not None, self.solver
        tables = {self.offset, self.candidates} - {None, OWN_REWARD, *READY_CANDIDATES}
        several, real = self.by_task or self.on_roads, self.may_lack_table
        if self.by_task and (not log or self.headers.get("task", "task") is None):
            raise ValueError(
                "Several tasks need --demos, with a column that names each row's task."
            )
        # Each flag that only some runs take: whether this one does, and which do.
        belonging = {
            "steps": (learner or real, "--solver ppo or sampled-npg; the others take --max-steps"),
            "confidence": (
                (learner or real) and self.task == "rl",
                "--task rl with --solver ppo or sampled-npg",
            ),
            "tol": (not learner, "the exact solvers; a learner takes --steps"),
            "max_steps": (not learner, "the exact solvers; a learner takes --steps"),
            "step_size": (solver in ("npg", "gda"), "--solver npg or gda"),
            "updates": (solver == "gda", "--solver gda"),
            "reference": (self.regularizer == "kl", "--regularizer kl"),
            "radius": (self.bound != "none", "a --bound other than none"),
            "demos": (self.task == "irl", "--task irl"),
            "expert": (self.task == "irl" and not log, "--task irl without --demos"),
            "unseen": (
                (log and self.env is None) or real or self.unseen == "forbid",  # as stored runs say
                "a model estimated from --demos, with no --env",
            ),
            "columns": (log or self.on_roads, "a log; add --demos"),
            "cluster": (log or self.on_roads, "a log; add --demos"),
            "first_step": (log, "a log; add --demos"),
            "episodes": (not self.by_task, "rollouts, which several tasks do not have"),
            "pooled_budgets": (several, _SEVERAL),
            "hold_out": (several, _SEVERAL),
            "feature_columns": (
                self.features not in READY_FEATURES or bool(tables),
                "a table; add --features FILE",
            ),
        }
        for name, (takes, owner) in belonging.items():
            refuse_flags(self, [name] * (not takes), owner)
        parse_columns(self.columns, "--columns")
        if self.ridge == "cv" and self.bound not in ("auto", "none") and self.radius is None:
            raise ValueError("--ridge cv within a --bound needs its --radius; add that.")
        if learner and self.task != "rl" and not real:
            raise ValueError(
                f"--solver {solver} learns a policy; add --task rl. To learn a reward with it, add "
                "--way samples."
            )
        plain = learner and self.task == "rl" and self.regularizer in ("auto", "none")
        if plain and self.regularizer_weight != 1:
            raise ValueError(
                f"--solver {solver} has no regularizer here; drop --regularizer-weight, or use "
                "--regularizer entropy."
            )

    def _check_way(self) -> None:
        if self.way not in ("auto", "table") and not self._names_an_id:
            raise ValueError(f"--way {self.way} needs one Gymnasium id as --env.")
        if not self.may_lack_table:
            coded = [name for name in ("features", "expert") if is_code(getattr(self, name))]
            refuse_flags(self, ["grid"], _NO_TABLE)
            refuse_flags(self, coded * (not self.on_roads), f"{_NO_TABLE}, if it is a module:Name")
        counts = all(str(word).isdecimal() and int(word) > 1 for word in self.grid)
        if not counts and (len(self.grid) > 1 or not is_code(self.grid[0])):
            raise ValueError("--grid takes numbers of points from 2 up, or one module:Name.")

    def _check_reward(self) -> None:
        if self.reward == "linear":
            return
        if self.reward != "neural" and not is_code(self.reward):
            raise ValueError(
                f"--reward is {self.reward!r}; give linear, neural, or your module as module:Name."
            )
        refuse_flags(self, ["reward"] * (self.task == "rl"), "--task irl")
        refuse_flags(self, ["reward"] * self.on_roads, "a run without --links")
        unfit = ["signs", "contrasts", "candidates", "radius"]
        unfit += [name for name in ("bound", "intervals") if getattr(self, name) != "none"]
        unfit += ["method"] * (self.method not in METHODS[:2])
        refuse_flags(self, unfit, "a linear reward, and --reward is a network")
        if self.estimates:
            raise ValueError("--reward is a network, which cannot estimate budgets; give numbers.")
        if self.ridge == "cv":
            raise ValueError("A network chooses its ridge by itself; drop --ridge cv.")

    @property
    def may_lack_table(self) -> bool:
        """Whether the way is not a table, or is yet to be chosen by a look at the environment."""
        if self.way != "auto":
            return self.way != "table"
        return self._names_an_id and not re.search(r"cirl/(\w*Grid|Tabular)", str(self.env))

    @property
    def _names_an_id(self) -> bool:
        return not (self.env is None or self.on_roads or self.by_task or is_file(self.env))

    def _check_method(self) -> None:
        if self.method not in METHODS and ":" not in self.method:
            raise ValueError(
                f"--method is {self.method!r}, but must be one of {', '.join(METHODS)}, or your "
                "own estimator as module:Name."
            )
        parse_signs(self.signs)
        if self.offset not in (None, OWN_REWARD) and not Path(str(self.offset)).suffix:
            raise ValueError(f"--offset is {self.offset!r}; give a table's file, or {OWN_REWARD}.")
        if self.task == "rl":
            refuse_flags(
                self, ("method", "offset", "signs", "contrasts", "candidates"), "--task irl"
            )
        if self.candidates is not None:
            self._check_candidates(self.candidates)
        if self.estimates and (self.task == "rl" or self.method in ("ignore-budgets", "cloning")):
            raise ValueError(
                "Only a fit under budgets can estimate them. Give numbers, or use --task irl with "
                "--method constrained."
            )
        if ":" in self.method:
            refuse_flags(self, ("estimator", "intervals", "contrasts"), "cirl's own estimators")
        if self.method == "cloning":
            refuse_flags(self, _OF_A_FIT, "a fit of a reward, which --method cloning is not")
            if self.by_task or self.on_roads:
                raise ValueError("--method cloning takes one model, and neither tasks nor routes.")

    def _check_candidates(self, kind: str) -> None:
        if kind not in READY_CANDIDATES and not Path(kind).suffix:
            raise ValueError(
                f"--candidates is {kind!r}; give a table's file, or one of "
                f"{', '.join(READY_CANDIDATES)}."
            )
        if self.by_task or self.on_roads:
            raise ValueError("--candidates takes one model, and neither tasks nor routes.")
        unfit = ("method", "estimator", "contrasts", "held_out", "intervals", "cluster", "solver")
        refuse_flags(self, (*unfit, "tol", "max_steps"), "a run without --candidates")
        if self.features == "auto":
            known = ("offset", "signs", "bound", "radius", "ridge")
            refuse_flags(self, known, "a reward that is learned; add --features")
        if self.estimates:
            raise ValueError(
                "--candidates estimates the budgets of those it selects; drop estimate."
            )
        if self.ridge == "cv" or (self.bound in CLASSES["bound"] and self.radius is None):
            raise ValueError(
                "With --candidates, give --ridge a number, and a --bound its --radius."
            )

    @property
    def estimates(self) -> bool:
        """Whether any budget is to be estimated."""
        words = (*(self.budgets or ()), *self.pooled_budgets)
        return any(str(word).rpartition("=")[2] == ESTIMATE for word in words)

    def _check_routes(self) -> None:
        if not self.on_roads:
            refuse_flags(self, ("turns", "nodes", "trips"), "routes; add --links")
            owner = f"routes, with --links, or as module:Name to {_NO_TABLE}"
            refuse_flags(self, ["costs"] * (not self.may_lack_table), owner)
            return
        unfit = ("task", "env", "demos", "expert", "episodes", "discount", "horizon", "first_step")
        unfit_too = ("unseen", "reference", "feature_columns", "offset")
        refuse_flags(self, (*unfit, *unfit_too), "a run without --links")
        refuse_flags(self, ["budgets"], "a model; routes take --pooled-budgets NAME=VALUE")
        if self.trips is None or self.features == "auto":
            raise ValueError(
                "--links needs --trips FILE, and the attributes that drivers weigh, as in "
                "--features km,minutes."
            )
        if self.regularizer not in ("auto", "entropy") or self.solver not in ("auto", "newton"):
            raise ValueError("Routes take only --regularizer entropy and --solver newton.")

    @property
    def on_roads(self) -> bool:
        """Whether the run fits the routes of a network."""
        return self.links is not None

    @property
    def by_task(self) -> bool:
        """Whether the run fits a log with a task column."""
        named = self.headers.get("task") is not None
        return not self.on_roads and (named or any(map(is_pattern, (self.env, self.features))))

    @property
    def headers(self) -> dict[str, str | list[str] | None]:
        """--columns and --cluster, as `load_demonstrations` takes them."""
        found = parse_columns(self.columns, "--columns")
        return found if self.cluster is None else found | {"group": self.cluster}


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig:
    """Score a run exactly and by rollouts, under its own or other budgets, or on another map."""

    env: str | None = None
    """A Gymnasium id, a .toml map, an .npz model or a table of transitions in place of the run's,
    with its own budgets. One that states no discount takes the run's, and its horizon. For several
    tasks, a file's name may have {task}. A run with no table takes only its own module:Id."""
    env_options: tuple[str, ...] = ()
    """Arguments of the environment that --env names, as in: size=1000 map_seed=4"""
    budgets: tuple[float | str, ...] | None = None
    """One budget for each cost, or NAME=VALUE for some of them; inf switches one off."""
    pooled_budgets: tuple[str, ...] = ()
    """NAME=VALUE limits on mean costs over all tasks or trips. The run's others stay."""
    unconstrained: bool = False
    """Switch every budget off."""
    discount: float | None = None
    """Another discount."""
    horizon: int | None = None
    """Another limit on the steps of an episode."""
    forbid: tuple[str, ...] = ()
    """Actions to rule out: ACTION in every state, or STATE:ACTION. Give names or numbers."""
    close: tuple[str, ...] = ()
    """For routes, the ids of links to close."""
    links: Path | None = None
    """For routes, a table of links with other attributes, in place of the run's."""
    turns: Path | None = None
    """Likewise a table of turns."""
    nodes: Path | None = None
    """Likewise a table of the nodes' coordinates."""
    drop_stranded: bool = False
    """Leave out the trips that have no route once the links are closed."""
    trips: Path | None = None
    """Other trips, whose log-likelihood is reported."""
    columns: tuple[str, ...] = ()
    """Their headers, if they are not those of the run's trips, as in: trip=journey"""
    flows: Path | None = None
    """A .csv or .tsv file in which to write each link's flow before and after."""
    features: Path | None = None
    """A table with other values of the run's features, to which the learned weights then apply. To
    learn again from samples, the run's own module:Name."""
    costs: tuple[str, ...] = ()
    """The run's own --costs functions, which are imported only if you name them here."""
    reward: str | None = None
    """Likewise the module:Name of the run's own network."""
    steps: int | None = None
    """For a run from samples, the environment steps of learning again under other budgets."""
    confidence: float | None = None
    """Such as 0.95, the chance with which that learner is to keep every budget."""
    policy: Literal["auto", "stored", "replanned"] = "auto"
    """Score the run's stored policy, or plan again. auto plans again when a learned reward meets
    another model, other budgets or other features, and under another --discount or --horizon."""
    episodes: int | None = None
    """How many episodes to roll out; 0 for none. By default 1,000, or fewer long ones."""
    seed: int = 0
    """Seeds the rollouts."""
    picture: Path | None = None
    """A .png, .pdf or .svg file in which to draw the reward, the policy and the hazards; or for
    routes the flows, or their change."""
    what_if: Literal["auto", "on", "off"] = "auto"
    """Whether a fit's outcomes in a changed problem get intervals. auto skips a large model,
    and a regularizer with no likelihood."""
    epsilon: float = 0.0
    """For those intervals, how much objective the expert may have lost, as a discounted sum."""
    frontier: tuple[str, ...] | None = None
    """Trace the return against the budget of this cost. A model's only cost needs no name."""
    experiments: tuple[str, ...] | None = None
    """Rank these models, given as for --env, by what an expert in each would tell. With none it
    tries lifting each budget."""
    experiment_episodes: int = 100
    """How many episodes such an experiment would add."""
    out: Path | None = None
    """A new or empty folder for a what-if, a frontier or experiments. By default a new one under
    the run's evaluations/."""
    wandb: Literal["online", "offline", "disabled"] | None = None
    """Where those go in W&B. By default offline or disabled if the run was, and otherwise as in
    train."""

    def __post_init__(self) -> None:
        _require_positive(self, "episodes", "seed", "epsilon", or_zero=True)
        refuse_flags(self, ["epsilon"] * (self.what_if == "off"), "a what-if, and that is off")
        _require_positive(self, "experiment_episodes")
        refuse_flags(self, ["experiment_episodes"] * (self.experiments is None), "--experiments")
        if len(self.frontier or ()) > 1:
            raise ValueError("--frontier takes the name of one cost.")
        _check_model_flags(self)
        if self.picture is not None and self.picture.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise ValueError(f"--picture is {self.picture}; give a .png, .pdf or .svg file.")
        if any(str(x).endswith(ESTIMATE) for x in (*(self.budgets or ()), *self.pooled_budgets)):
            raise ValueError("Budgets are estimated in training; give evaluate numbers.")
        if self.episodes == 1:
            raise ValueError("--episodes 1 gives no interval; use at least 2, or 0 for none.")
        if self.unconstrained and self.budgets is not None:
            raise ValueError("Give --budgets or --unconstrained, not both.")
        if self.unconstrained and self.pooled_budgets:
            raise ValueError("Give --pooled-budgets or --unconstrained, not both.")
        if self.flows is not None and self.flows.suffix.lower() not in (".csv", ".tsv"):
            raise ValueError(f"--flows is {self.flows}; give a .csv or .tsv file.")
        refuse_flags(self, ["columns"] * (self.trips is None), "--trips")
        refuse_flags(self, ["drop_stranded"] * (not self.close), "--close")


@dataclass(frozen=True, kw_only=True)
class ReproduceConfig(Tracking):
    """Compute the paper's Table 1, beside the printed values, and its Figures 1 to 4."""

    episodes: tuple[int, ...] = (10, 100, 1_000, 10_000)
    """The sizes of Figure 4's data sets."""
    seeds: int = 10
    """How many data sets of each size."""
    out: Path | None = None
    """The folder, which must be new or empty. By default a new one under runs/."""

    def __post_init__(self) -> None:
        _require_positive(self, "seeds")
        if min(self.episodes, default=0) < 1:
            raise ValueError("--episodes needs one or more numbers, each at least 1.")


def as_flag(argument: str, value: Any, settings: type = TrainConfig) -> str | None:
    """A remedy's argument as a command takes it, or None if its `settings` have no such flag."""
    name = {"method": "intervals", "axes": "grid"}.get(argument, argument)
    if name not in {field.name for field in fields(settings)}:
        return None
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, dict):
        texts = (x if isinstance(x, str | float) else ",".join(x or ()) for x in value.values())
        return " ".join([flag, *map("{}={}".format, value, texts)])
    if value in (..., None) or isinstance(value, str | int | float):
        return flag if value is ... else f"{flag} {'none' if value is None else value}"
    name = next(name for name, kind in CLASSES[argument].items() if kind == type(value).__name__)
    return f"{flag} {name}" + (f" --radius {value.radius:g}" if argument == "bound" else "")


def refuse_flags(config: TrainConfig | EvaluateConfig, names: Iterable[str], owner: str) -> None:
    """Refuse any of these flags that is given, since it belongs to another kind of run."""
    for name in names:
        if getattr(config, name) != getattr(type(config), name):
            flag = f"--{name.replace('_', '-')}"
            raise ValueError(f"{flag} belongs to {owner}. Change that, or drop it.")


def _check_model_flags(config: TrainConfig | EvaluateConfig) -> None:
    named_budgets(config.budgets or ())
    named_budgets(config.pooled_budgets, "--pooled-budgets")
    _require_positive(config, "horizon", "steps")
    if config.confidence is not None and not 0.5 <= config.confidence < 1:
        raise ValueError(f"--confidence is {config.confidence}; give at least 0.5 and below 1.")
    tables = config.links or config.turns or config.nodes
    if parse_env_options(config.env_options) and config.env is None and not tables:
        raise ValueError("--env-options needs an id, such as --env cirl/RandomGrid-v0.")


def _require_positive(config: object, *names: str, or_zero: bool = False) -> None:
    for name in names:
        value = getattr(config, name)
        if value is not None and not (0 < value < math.inf or (or_zero and value == 0)):
            wanted = "zero or more" if or_zero else "above zero"
            flag = name.replace("_", "-")
            raise ValueError(f"--{flag} is {value}, but must be finite and {wanted}.")
