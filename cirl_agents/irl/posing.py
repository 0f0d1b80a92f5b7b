"""The tasks that a user gives, in the form in which they are fitted and planned."""

from collections.abc import Mapping, Sequence

from cirl_agents.irl.rewards import RewardClass, require_reward_class
from cirl_agents.irl.routes.tasks import RouteTasks
from cirl_agents.irl.tasks import Task, require_tasks, with_pooled
from cirl_agents.planning.regularizers import Entropy, Regularizer
from cirl_agents.planning.routes.roads import RoadModel


def prepared(
    tasks: Sequence[Task],
    rewards: RewardClass,
    regularizer: Regularizer | None,
    pooled_budgets: Mapping[str, float] | None,
    *,
    logs: bool = True,
    merge: bool = True,
) -> Sequence[Task]:
    """Checked tasks with their pooled budgets. Routes become one task if they may `merge`.

    `logs` says that the tasks' episodes are to be explained, and not only counted.
    """
    if isinstance(tasks, RouteTasks):
        require_reward_class(rewards)
        tasks._require_features(rewards, fitting=False)
        if logs:
            tasks._require_open()
        together = merge and type(regularizer) is Entropy
        tasks = [tasks._merged()] if together else tasks._separate()
    require_tasks(tasks, rewards, regularizer)
    return with_pooled(tasks, pooled_budgets)


def is_merged(tasks: Sequence[Task]) -> bool:
    """Whether `prepared` made one task of a network's routes."""
    return isinstance(tasks[0].cmdp, RoadModel)
