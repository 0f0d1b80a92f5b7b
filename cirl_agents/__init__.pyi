from .analysis.distances import reward_distance
from .analysis.explanation import Explanation, Split, explains
from .analysis.identification import Identifiability, identifiability
from .analysis.sample_size import SampleGuarantee, SampleSize, required_samples, sample_guarantee
from .analysis.sources import Ambiguity
from .analysis.transfer import Transferability, Witness, transferability
from .data.coverage import Coverage
from .data.demonstrations import Demonstrations
from .data.estimates import estimate_occupancy, log_likelihood
from .data.files import load_demonstrations, save_demonstrations
from .data.models import EstimatedModel, estimate_model
from .data.rollouts.collecting import collect
from .errors import ConvergenceError, InfeasibleError, Interrupted, UnboundedError
from .irl.comparison import Comparison, compare_rewards
from .irl.feature_tables import load_features
from .irl.features import Features, ready_features
from .irl.fit import fit_reward, fit_shared_reward
from .irl.intervals import Uncertainty, uncertainty
from .irl.results import Fit, SharedFit
from .irl.rewards import LinearRewards
from .irl.tasks import Task
from .irl.trainer import IRLTrainer, Training
from .irl.validation import HeldOut, RidgeChoice, choose_ridge, cross_validate
from .learners.results import Grade, Learned, Report, grade
from .learners.sampled_npg import train_sampled_npg
from .learners.sb3.grading import GradeCallback
from .learners.sb3.lagrangian import LagrangianPPO
from .learners.sb3.training import train_ppo
from .learners.tabular import tabular_policy
from .planning.evaluation import Evaluation, evaluate_policy
from .planning.occupancy_regularizers import OccupancyEntropy, OccupancyL2
from .planning.regularizers import KL, Entropy, Regularizer, Tsallis
from .runs.reporting.callback import WandbCallback
from .runs.storage.folder import load_run
from .solvers.balls import L1Ball, L2Ball, LinfBall
from .solvers.forward import Solution, solve
from .solvers.gda import OccupancyGDA
from .solvers.loop import Progress
from .solvers.lp import LP
from .solvers.newton import Newton
from .solvers.npg import NPG
from .sweeps.running import Sweep, sweep

__all__ = [
    "KL",
    "LP",
    "NPG",
    "Ambiguity",
    "Comparison",
    "ConvergenceError",
    "Coverage",
    "Demonstrations",
    "Entropy",
    "EstimatedModel",
    "Evaluation",
    "Explanation",
    "Features",
    "Fit",
    "Grade",
    "GradeCallback",
    "HeldOut",
    "IRLTrainer",
    "Identifiability",
    "InfeasibleError",
    "Interrupted",
    "L1Ball",
    "L2Ball",
    "LagrangianPPO",
    "Learned",
    "LinearRewards",
    "LinfBall",
    "Newton",
    "OccupancyEntropy",
    "OccupancyGDA",
    "OccupancyL2",
    "Progress",
    "Regularizer",
    "Report",
    "RidgeChoice",
    "SampleGuarantee",
    "SampleSize",
    "SharedFit",
    "Solution",
    "Split",
    "Sweep",
    "Task",
    "Training",
    "Transferability",
    "Tsallis",
    "UnboundedError",
    "Uncertainty",
    "WandbCallback",
    "Witness",
    "choose_ridge",
    "collect",
    "compare_rewards",
    "cross_validate",
    "estimate_model",
    "estimate_occupancy",
    "evaluate_policy",
    "explains",
    "fit_reward",
    "fit_shared_reward",
    "grade",
    "identifiability",
    "load_demonstrations",
    "load_features",
    "load_run",
    "log_likelihood",
    "ready_features",
    "required_samples",
    "reward_distance",
    "sample_guarantee",
    "save_demonstrations",
    "solve",
    "sweep",
    "tabular_policy",
    "train_ppo",
    "train_sampled_npg",
    "transferability",
    "uncertainty",
]
