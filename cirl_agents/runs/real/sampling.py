"""A run from samples alone: its inputs, and its stages."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gymnasium.spaces import Discrete

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.errors import ConvergenceError, Interrupted
from cirl_agents.irl.neural.inputs import Extent
from cirl_agents.learners.choice import learner_named
from cirl_agents.learners.copies import makes_a_table
from cirl_agents.learners.irl.result import SampledFit
from cirl_agents.learners.irl.training import train_irl
from cirl_agents.learners.results import Report
from cirl_agents.runs import metrics
from cirl_agents.runs.environments import has_table, load_model
from cirl_agents.runs.methods import import_network, make_regularizer, regularizer_name
from cirl_agents.runs.parsing import is_code
from cirl_agents.runs.real.checking import check
from cirl_agents.runs.real.environment import RealEnv
from cirl_agents.runs.real.experts import collect_episodes, load_agent, read_log
from cirl_agents.runs.real.features import StepFeatures, features_of, side_by_side
from cirl_agents.runs.real.models import has_grid, on_a_grid
from cirl_agents.runs.real.ways import env_of
from cirl_agents.runs.reporting.curves import Curves
from cirl_agents.runs.reporting.events import Measured, Produced, Reporter
from cirl_agents.runs.settings import TrainConfig, as_flag
from cirl_agents.runs.storage.folder import AGENT, DEMONSTRATIONS, SAMPLED_FIT, WEIGHTS
from cirl_agents.runs.verdicts import FROM_SAMPLES
from cirl_agents.solvers.forward import solve
from cirl_envs.errors import InputError, Message
from cirl_envs.paying import StepFunction


@dataclass(frozen=True, eq=False)
class SampledInputs:
    """All that such a run reads.

    Attributes:
        features: of a linear reward.
        network: the user's own. With neither, a reward is the default network's.
        demos, expert: those of --demos and --expert. With neither, the expert is planned.
    """

    config: TrainConfig
    env: RealEnv
    regularizer: Any
    features: StepFeatures | None = None
    network: Any = None
    demos: Demonstrations | None = None
    expert: Any = None


def load_sampled(config: TrainConfig) -> SampledInputs:
    """Read and check everything that `config` names."""
    env, name = env_of(config), regularizer_name(config)
    chosen: dict[str, Any] = {"regularizer": name, "budgets": tuple(env.budgets.tolist())}
    chosen |= {"discount": env.units.discount, "horizon": env.units.horizon}
    regularizer = make_regularizer(name, config.regularizer_weight)
    inputs = SampledInputs(replace(config, **chosen), env, regularizer)
    if config.solver == "sampled-npg" and not makes_a_table(env.spaces):
        raise InputError(f"--solver sampled-npg needs Discrete spaces; for {env.name} use ppo.")
    if config.task == "rl":
        return inputs
    if config.reward == "linear":
        inputs = replace(inputs, features=features_of(config.features, env))
    elif is_code(config.reward):
        inputs = replace(inputs, network=import_network(config.reward, config.seed))
    elif isinstance(env.spaces[0], Discrete):
        raise InputError(
            "The default network would take a state's number for a measurement. Give your own as "
            "--reward module:Name, or use --features."
        )
    if config.demos is not None:
        return replace(inputs, demos=read_log(config, config.demos, env.own("cmdp")))
    if config.expert is not None:
        return replace(inputs, expert=load_agent(config.expert, env))
    planned = has_grid(config, env) and env.units.horizon is None
    if not planned and (config.costs or not has_table(env.sample)):
        raise InputError(
            f"{env.name} has no model here in which to plan an expert. Give --demos FILE or "
            "--expert, such as the folder of a run with --task rl, or with no horizon a --grid."
        )
    return inputs


def learn_from_samples(inputs: SampledInputs, report: Reporter) -> None:
    """Learn a policy or a reward, keep what is reached in any case, and check it by rollouts."""
    config, env, features = inputs.config, inputs.env, inputs.features
    report(Measured(metrics.named(metrics.BUDGET, env.cost_names, env.budgets)))
    options: dict[str, Any] = {"steps": config.steps, "seed": config.seed}
    learn: Callable[..., Any]
    if config.task == "rl":
        options |= {"regularizer": inputs.regularizer, "confidence": config.confidence}
        stage, learn = "Learning", partial(train_agent, env, config.solver)
    else:
        report(Produced(DEMONSTRATIONS, demos := _demonstrate(inputs, report)))
        report(Measured(features.truth if features else {}))
        options |= {"budgets": env.budgets, "regularizer": inputs.regularizer}
        options |= {"discount": env.units.discount, "horizon": env.units.horizon}
        options |= {"names": features and features.names, "learner": config.solver}
        reward = features or inputs.network
        reward = _default_network(demos, config) if reward is None else reward
        stage, learn = "Learning the reward", partial(train_irl, env.source(), demos, reward)
    curves = curves_of(env, features)
    try:
        learned = learn(callback=report.follow(stage, curves), **options)
    except Interrupted as stop:
        _keep(stop.result, curves, config, report)
        raise
    _keep(learned, curves, config, report)
    if isinstance(learned, SampledFit):
        report(Measured({}, FROM_SAMPLES))
    with report.optional("Rolling out"):
        report(Measured(check(env, learned, config.episodes, config.seed + 1).figures(env)))
    if isinstance(learned, SampledFit) and not learned.converged:
        report.enter(stage)
        raise ConvergenceError(f"The fit did not converge in {learned.steps:,} steps.")


def train_agent(
    env: RealEnv,
    learner: str,
    reward: StepFunction | None = None,
    *,
    steps: int | None,
    callback: Callable[[Report], object],
    **options: Any,
) -> Any:
    """A policy within the budgets of `env`, for its own reward or the one that is given."""
    options |= {"budgets": env.budgets, "callback": callback} | ({"steps": steps} if steps else {})
    options |= {"discount": env.units.discount, "horizon": env.units.horizon}
    return learner_named(learner)(env.source(reward), **options)


def curves_of(env: RealEnv, features: StepFeatures | None = None) -> Curves:
    """Those of a learner in `env`."""
    limits = dict(zip(env.cost_names, env.budgets.tolist(), strict=True))
    return Curves(None, budgets=limits, names=features.names if features else None)


def _demonstrate(inputs: SampledInputs, report: Reporter) -> Demonstrations:
    config, env, expert = inputs.config, inputs.env, inputs.expert
    if inputs.demos is not None:
        return inputs.demos
    if expert is None:
        report.enter("Solving for the expert")
        if has_grid(config, env):
            model = on_a_grid(config, env)
            expert = model.agent(solve(model.cmdp, inputs.regularizer, callback=report.aside))
        else:
            cmdp = load_model(env.name, config.env_options, config.discount, config.horizon)
            cmdp = cmdp.replace(budgets=env.budgets)
            expert = solve(cmdp, inputs.regularizer, callback=report.aside)
    return collect_episodes(env, expert, config, report)


def _default_network(demos: Demonstrations, config: TrainConfig) -> Any:
    """On the log's observations and actions, standardized, and in the regularizer's units."""
    from cirl_agents.irl.neural.modules import Calibrated, default_network

    extent = Extent.of(side_by_side(demos.states, demos.actions))
    network = default_network(len(extent.means), config.seed)
    return Calibrated(network, extent.means, extent.gains, config.regularizer_weight, 0.0)


def _keep(learned: Any, curves: Curves, config: TrainConfig, report: Reporter) -> None:
    report(Produced(AGENT, getattr(learned, "agent", learned)))
    if isinstance(learned, SampledFit):
        doubts = tuple(Message(doubt, spell=as_flag) for doubt in learned.doubts)
        report(Produced(SAMPLED_FIT, replace(learned, doubts=doubts)))
        if config.reward == "linear":
            columns = {"feature": list(learned.names), "weight": learned.weights}
            columns |= {"expert_sum": learned.expert_sums, "gap": learned.gap}
            report(Produced(WEIGHTS, columns | {"gap_error": learned.gap_errors}))
    report(Measured(curves.of_learned(learned)))
