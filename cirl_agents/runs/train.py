"""One run, from its settings to its folder."""

from cirl_agents.errors import ConvergenceError
from cirl_agents.planning.regularizers import KL, Regularizer
from cirl_agents.runs import inputs as problem
from cirl_agents.runs.fitting import FittingWork
from cirl_agents.runs.learning import LearningWork
from cirl_agents.runs.notes import noted_warnings
from cirl_agents.runs.regularizers import REGULARIZERS, import_regularizer, uniform_kl
from cirl_agents.runs.settings import LEARNERS, TrainConfig
from cirl_agents.runs.stages import Callback, Work
from cirl_agents.runs.storage.folder import Run, RunFolder, Status, load_run
from cirl_agents.runs.transfer import require_same_spaces
from cirl_envs import CMDP


def train(config: TrainConfig, *, callback: Callback | None = None) -> Run:
    """Do the run that `config` describes, and return what its folder holds.

    `callback(stage, metrics)` hears of each stage and solver step. A run that is interrupted or
    does not converge keeps what it reached, and says so in its `status`. Bad input, and a problem
    with no answer, raise ValueError and leave no folder. Nor does a missing extra's ImportError.
    """
    with noted_warnings() as notes:
        inputs = problem.load_inputs(config)
        config = problem.resolve(config, inputs)
        regularizer = _regularizer(config, inputs.cmdp)
        folder = RunFolder(config, inputs.coverage)
        kind = (
            LearningWork
            if config.solver in LEARNERS
            else Work
            if config.task == "rl"
            else FittingWork
        )
        work = kind(config, inputs, regularizer, folder, callback or (lambda stage, point: None))
        status: Status = "finished"
        try:
            work.do()
        except KeyboardInterrupt:
            status = "interrupted"
        except ConvergenceError as error:
            status = "unconverged"
            notes.append(f"{work.stage}: {error}")
        except (ValueError, OSError, ImportError):
            if work.result is None:
                folder.release()
            raise
        folder.close(status, work.summary, notes, work.verdict)
    own = regularizer if ":" in config.regularizer and status == "finished" else None
    return load_run(folder.path, unfinished=True, regularizer=own)


def _regularizer(config: TrainConfig, cmdp: CMDP) -> Regularizer | None:
    name, weight = config.regularizer, config.regularizer_weight
    if ":" in name:
        return import_regularizer(name, weight)
    if config.reference is not None:
        other = load_run(config.reference)
        assert other.result is not None
        require_same_spaces(other.cmdp, cmdp, "--reference", "Give a run on a model of this shape.")
        return KL(other.result.policy, weight)
    if name == "kl":
        return uniform_kl(cmdp, weight)
    if name not in (*REGULARIZERS, "none"):
        raise ValueError(
            f"--regularizer is {name!r}; choose {', '.join(REGULARIZERS)} or none, or name your "
            "own as module:Name."
        )
    return None if name == "none" else REGULARIZERS[name](weight)
