"""An expert that acts in the real environment, and its log."""

from pathlib import Path
from typing import Any

from cirl_agents.data.demonstrations import Demonstrations
from cirl_agents.data.files import load_demonstrations
from cirl_agents.data.minari_datasets import is_minari_id
from cirl_agents.learners.files import load_learned
from cirl_agents.runs import metrics
from cirl_agents.runs.methods import import_object
from cirl_agents.runs.parsing import is_code
from cirl_agents.runs.real.checking import sums_of
from cirl_agents.runs.real.environment import RealEnv
from cirl_agents.runs.real.models import agent_in
from cirl_agents.runs.reporting.events import Measured, Reporter
from cirl_agents.runs.settings import TrainConfig
from cirl_agents.runs.storage.folder import load_run
from cirl_envs import CMDP
from cirl_envs.errors import InputError, about

TRIAL_STEPS = 20


def read_log(config: TrainConfig, path: Path, cmdp: CMDP | None) -> Demonstrations:
    """That of --demos."""
    source = path.as_posix() if is_minari_id(path.as_posix()) else path
    columns, real = config.headers, config.way != "table" or (cmdp and cmdp._grid)
    # Only a real action has several entries. Elsewhere a comma is a part of its one header.
    if real and isinstance(action := columns.get("action"), str) and "," in action:
        columns["action"] = action.split(",")
    return load_demonstrations(source, columns=columns, cmdp=cmdp, first_step=config.first_step)


def load_agent(path: Path, env: RealEnv) -> Any:
    """That of --expert. A short trial shows that it can act in `env`."""
    with about(f"--expert {path}: "):
        trial_of(agent := _agent(path, env), env)
    return agent


def collect_episodes(
    env: RealEnv, expert: Any, config: TrainConfig, report: Reporter
) -> Demonstrations:
    """The expert's episodes to fit, whose real sums are reported."""
    report.enter("Collecting episodes")
    demos = env.roll_out(expert, config.episodes, config.seed)
    report(Measured(metrics.prefixed(metrics.EXPERT, sums_of(demos, env).figures(env))))
    return demos


def trial_of(agent: Any, env: RealEnv) -> Demonstrations:
    """A few of an agent's steps."""
    return env.roll_out(agent, 5, 0, max_steps=TRIAL_STEPS)


def _agent(path: Path, env: RealEnv) -> Any:
    if is_code(path):
        found = import_object("--expert", str(path), "an agent")
        if isinstance(found, type) or not (hasattr(found, "predict") or callable(found)):
            raise InputError("give an agent with predict(), or a function of observations.")
        return found
    if path.is_dir():
        run = load_run(path)
        if (horizon := run.config["horizon"]) not in (None, env.units.horizon):
            raise InputError(f"its policy is for {horizon} steps; give --horizon {horizon}.")
        if run.learned is not None:
            return run.learned
        if run.cmdp is None:
            raise InputError("it has a policy for each of its tasks; give a run of one model.")
        return run.result if run.way == "table" else agent_in(env, run.cmdp, run.result)
    if path.suffix.lower() != ".npz":
        raise InputError(
            "with no table, give a run folder, an .npz file of save_learned, or module:Name. "
            "Loading a Stable-Baselines3 .zip file can run code, so load it in your own module."
        )
    return load_learned(path)
