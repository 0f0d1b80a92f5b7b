from .data.demonstrations import Demonstrations
from .data.estimates import estimate_occupancy, log_likelihood
from .data.files import load_demonstrations, save_demonstrations
from .data.rollouts import collect
from .errors import ConvergenceError, InfeasibleError, Interrupted, UnboundedError
from .irl.comparison import Comparison, compare_rewards
from .irl.features import Features, ready_features
from .irl.fit import Fit, fit_reward
from .irl.rewards import LinearRewards
from .irl.trainer import IRLTrainer, Training
from .planning.evaluation import Evaluation, evaluate_policy
from .planning.regularizers import Entropy
from .runs.folder import load_run
from .solvers.balls import L1Ball, L2Ball, LinfBall
from .solvers.forward import Solution, solve
from .solvers.loop import Progress
from .solvers.lp import LP
from .solvers.newton import Newton
from .solvers.npg import NPG

__all__ = [
    "LP",
    "NPG",
    "Comparison",
    "ConvergenceError",
    "Demonstrations",
    "Entropy",
    "Evaluation",
    "Features",
    "Fit",
    "IRLTrainer",
    "InfeasibleError",
    "Interrupted",
    "L1Ball",
    "L2Ball",
    "LinearRewards",
    "LinfBall",
    "Newton",
    "Progress",
    "Solution",
    "Training",
    "UnboundedError",
    "collect",
    "compare_rewards",
    "estimate_occupancy",
    "evaluate_policy",
    "fit_reward",
    "load_demonstrations",
    "load_run",
    "log_likelihood",
    "ready_features",
    "save_demonstrations",
    "solve",
]
