"""Recording one environment whose states and actions are numbers, a step at a time."""

from array import array
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cirl_agents.data.demonstrations import require_size
from cirl_agents.data.rollouts.rounds import require_same_costs
from cirl_envs.spaces import TableSpaces
from cirl_envs.steps import find_costs, five_values
from cirl_envs.wrapping import Env


def one_by_one(
    env: Env,
    spaces: TableSpaces,
    state_of: Callable[[Any], int],
    choose: Callable[[int, Any, int], int],
    limits: Iterable[int],
    seed: int | None,
) -> tuple[dict[str, Any], int]:
    """The arguments of `Demonstrations`, and how many episodes were stopped by their limit.

    There is an episode for each of the `limits`. `choose` gives an action from a state, its
    observation, and the time in its episode.
    """
    first_state, first_action = spaces.first_state, spaces.first_action
    states, actions, next_states = array("q"), array("q"), array("q")
    rewards, costs, steps_with_costs = array("d"), array("d"), array("q")
    offsets, endings, widths, cut = [0], [], set(), 0
    for episode, limit in enumerate(limits):
        observation, _ = env.reset(seed=None if episode else seed)
        state = state_of(observation) - first_state
        for time in range(limit):
            action = choose(state, observation, time)
            step = five_values(env.step(action + first_action))
            observation, reward, terminated, truncated, info = step
            if (cost := find_costs(info)) is not None:
                costs.frombytes(cost.tobytes())
                widths.add(cost.size)
                steps_with_costs.append(len(states))
            states.append(state)
            actions.append(action)
            rewards.append(float(reward))
            next_states.append(state := state_of(observation) - first_state)
            if terminated or truncated:
                break
        else:
            cut += 1
        require_size(len(states))
        offsets.append(len(states))
        endings.append(bool(terminated))
    require_same_costs(widths)
    table = None
    if costs:
        table = np.zeros((len(states), len(costs) // len(steps_with_costs)))
        table[np.asarray(steps_with_costs)] = np.reshape(costs, (len(steps_with_costs), -1))
    steps = {"states": states, "actions": actions, "next_states": next_states, "rewards": rewards}
    return {**steps, "costs": table, "offsets": offsets, "terminated": endings}, cut
