"""The error of the bundled continuous environments' grids, and of rewards that are fitted on them.

    python benchmarks/grids.py plans [--rollouts 20000]
    python benchmarks/grids.py fits [--episodes 500] [--seeds 11 12 13 14 15]
    python benchmarks/grids.py bias [--episodes 500] [--seeds 11 12 13 14 15]
    python benchmarks/grids.py singly
    python benchmarks/grids.py picture docs/images/grids.png

`plans` holds each plan against rollouts. In `fits` the expert plans on a finer grid than the fit's.
`bias` gives the weights from poorer grids, and `singly` times a grid that is built step by step.
A score is the real return under the true reward, from 0 for a random policy to 1 for the plan with
the true reward under the same budget. Times are processor seconds.
"""

import argparse
import time
import warnings
from itertools import product

import gymnasium as gym
import numpy as np

import cirl_agents as ca
from cirl_envs import discretize

NAMES = ("cirl/PointHazards-v0", "cirl/Pendulum-v0")
SOFT = ca.Entropy(1.0)
OTHER_BUDGETS = (0.5, 2.0, np.inf)  # times the environment's own


def timed(call, *arguments):
    began = time.process_time()
    return call(*arguments), time.process_time() - began


def scaled(grid, factor):
    return grid.cmdp.replace(budgets=factor * grid.cmdp.budgets)


def plans(options):
    for name in NAMES:
        grid, building = timed(discretize, gym.make(name))
        print(f"{name}: {grid}, built in {building:.2f} s")
        uniform = np.full(grid.cmdp.allowed.shape, 1 / grid.cmdp.n_actions)
        print(f"  random: return {ca.evaluate_policy(grid.cmdp, uniform).expected_return:.1f}")
        for regularizer in (SOFT, None):
            for factor in (1.0, *OTHER_BUDGETS):
                plan, solving = timed(ca.solve, scaled(grid, factor), regularizer)
                check = grid.check(plan, options.rollouts, seed=options.seeds[0])
                planned = np.r_[check.planned_return, check.planned_costs]
                gaps = np.r_[check.real_return, check.real_costs] / planned - 1
                errors = np.r_[check.return_error, check.cost_errors] / planned
                print(
                    f"  {regularizer!s:20} budget × {factor:<4g} solved in {solving:.1f} s; "
                    f"return {planned[0]:6.1f}, real {gaps[0]:+.1%} ± {errors[0]:.1%}; "
                    f"cost {planned[1]:5.2f}, real {gaps[1]:+.1%} ± {errors[1]:.1%}",
                    flush=True,
                )


def finer(envs):
    """The environment's own grid with half as many points again on each axis."""
    axes = [np.linspace(x[0], x[-1], 3 * len(x) // 2) for x in envs.single.grid_axes]
    return discretize(envs, axes, seed=1)


def fits(options):
    for name in NAMES:
        envs = gym.make_vec(name, options.episodes)
        grid, fine = discretize(envs), finer(envs)
        expert = fine.agent(ca.solve(fine.cmdp, SOFT))
        rewards = ca.LinearRewards(grid.tabulate(envs.features), names=envs.feature_names)
        models = [scaled(grid, factor) for factor in OTHER_BUDGETS]
        uniform = np.full(grid.cmdp.allowed.shape, 1 / grid.cmdp.n_actions)
        with warnings.catch_warnings(action="ignore"):
            least = grid.check(ca.evaluate_policy(grid.cmdp, uniform)).real_return
        best = np.array([grid.check(ca.solve(x, SOFT)).real_return for x in models])
        print(f"{name}: true weights {envs.weights}; random {least:.1f}, optima {best.round(1)}")
        cases = [(seed, grid.cmdp, "aware") for seed in options.seeds]
        for seed, model, kind in [*cases, (options.seeds[0], grid.cmdp.unconstrained(), "blind")]:
            demos = ca.collect(envs, expert, options.episodes, seed=seed)
            with warnings.catch_warnings(record=True, action="always") as caught:
                fit, seconds = timed(ca.fit_reward, model, demos, rewards)
                checks = [grid.check(fit.solve(x)) for x in models]
            scores = (np.array([x.real_return for x in checks]) - least) / (best - least)
            spent = np.concatenate([x.real_costs / x.budgets for x in checks[:2]])
            print(
                f"  seed {seed}, {kind}: {seconds:.1f} s, weights {fit.weights.round(2)}, scores "
                f"{scores.round(3)}, cost / budget {spent.round(3)}, {len(caught)} warnings",
                flush=True,
            )


def print_weights(title, envs, expert, grid, regularizer, options):
    rewards = ca.LinearRewards(grid.tabulate(envs.features))
    print(f"{title}: true weights {envs.weights}", flush=True)
    for seed in options.seeds:
        demos = ca.collect(envs, expert, options.episodes, seed=seed)
        try:
            with warnings.catch_warnings(action="ignore"):
                fit = ca.fit_reward(grid.cmdp, demos, rewards, regularizer)
            print(f"  seed {seed}: {fit.weights.round(2)}, {len(fit.doubts)} doubts")
        except ca.UnboundedError:
            print(f"  seed {seed}: no finite fit")


def bias(options):
    point, pendulum = (gym.make_vec(name, options.episodes) for name in NAMES)
    fine = finer(pendulum)
    expert = fine.agent(ca.solve(fine.cmdp, SOFT))
    for stride in (4, 2, 1):
        grid = discretize(pendulum, [axis[::stride] for axis in pendulum.single.grid_axes])
        title = f"Pendulum, {len(grid.axes[0])} × {len(grid.axes[1])} points"
        print_weights(title, pendulum, expert, grid, SOFT, options)

    # The centres of 16 × 16 equal squares stand in for continuous actions.
    fine = discretize(point, actions=[*product(np.arange(-15, 16, 2) / 16, repeat=2)])
    expert = fine.agent(ca.solve(fine.cmdp, SOFT))
    for count in (5, 9):
        grid = discretize(point, actions=[*product(np.linspace(-1, 1, count), repeat=2)])
        for regularizer in (SOFT, ca.KL(grid.uniform)):
            title = f"Point, {count} × {count} actions, {type(regularizer).__name__}"
            print_weights(title, point, expert, grid, regularizer, options)


def singly(_):
    axes = [np.linspace(-1.2, 0.6, 100), np.linspace(-0.07, 0.07, 100)]
    env, starts = gym.make("MountainCar-v0"), [[-0.5, 0.0]]
    grid, seconds = timed(lambda: discretize(env, axes, starts=starts, discount=0.99))
    print(f"MountainCar-v0: {100 * 100 * len(grid.actions) / seconds:,.0f} pairs a second")


def picture(options):
    from matplotlib.figure import Figure

    figure = Figure((8.4, 7.4), layout="constrained")
    for name, row in zip(NAMES, figure.subplots(2, 2), strict=True):
        envs = gym.make_vec(name, 12, render_mode="rgb_array")
        grid, scene = discretize(envs), envs.single.render()
        for model, panel in zip((grid.cmdp, grid.cmdp.unconstrained()), row, strict=True):
            plan = ca.solve(model, SOFT)
            demos = ca.collect(envs, grid.agent(plan), 12, seed=options.seeds[0])
            for episode in demos:
                x, y = grid._frame.locate(episode.states).T
                if name == NAMES[1]:
                    x = np.where(np.abs(np.diff(x, prepend=x[0])) > np.pi, np.nan, x)
                panel.plot(x, y, color="#22304a", linewidth=0.7, alpha=0.7)
                panel.plot(x[0], y[0], "o", color="#ffdd00", markeredgecolor="black", zorder=3)
            if name == NAMES[0]:
                panel.imshow(scene, extent=(-1, 1, -1, 1))
                panel.set(xlabel="x", ylabel="y")
            else:
                costs = grid.cmdp.costs[:, 0, 0].reshape([*map(len, grid.axes)]).T
                panel.pcolormesh(*grid.axes, costs, cmap="Reds", vmax=12, shading="gouraud")
                panel.set(xlabel="angle from upright", ylabel="speed")
                panel.set(xlim=grid.axes[0][[0, -1]], ylim=(-5.5, 5.5))
            budget = f"budget {model.budgets[0]:g}" if model is grid.cmdp else "no budget"
            sums = f"return {plan.expected_return:.0f}, cost {plan.expected_costs[0]:.1f}"
            panel.set_title(f"{name[5:-3]}, {budget}\n{sums}", fontsize=10)
    figure.savefig(options.path, dpi=90)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (plans, fits, bias, singly, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=cases)
    parser.add_argument("path", nargs="?", default="grids.png")
    parser.add_argument("--rollouts", type=int, default=20_000)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13, 14, 15])
    given = parser.parse_args()
    cases[given.what](given)
