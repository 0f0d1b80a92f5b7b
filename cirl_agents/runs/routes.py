"""What a run on a network adds: reading it, changing it, and the flows on its links."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cirl_agents.data.tables.writing import write_table
from cirl_agents.errors import EndlessError, RunWarning
from cirl_agents.irl.folds import choices_in
from cirl_agents.irl.replanning import prices_of
from cirl_agents.irl.results import SharedFit
from cirl_agents.irl.routes.tasks import RouteTasks, route_tasks
from cirl_agents.irl.solutions import RouteSolution
from cirl_agents.runs.parsing import parse_columns
from cirl_agents.runs.reporting.pictures import save_picture
from cirl_agents.runs.scenario import Scenario
from cirl_agents.runs.settings import EvaluateConfig, TrainConfig
from cirl_agents.runs.storage.folder import Run
from cirl_agents.runs.storage.routes import network_tables
from cirl_envs import load_network
from cirl_envs.errors import InputError, Remedy, about
from cirl_envs.labels import listing, look_up
from cirl_envs.networks.drawing import draw_flows
from cirl_envs.networks.network import Network

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_LINKS = 10
LEAST_CHANGE = 1e-6  # of the largest flow; less may be the solver's tolerance


@dataclass(frozen=True)
class ScoredTrips:
    """How likely a plan makes some trips, in nats."""

    trips: int
    steps: int
    log_likelihood: float
    log_likelihood_per_step: float


@dataclass(frozen=True)
class RouteScore:
    """What `evaluate.py` finds on a network.

    Attributes:
        trips, left_out: how many are planned, and the names of the stranded ones that are not.
        links: the rows of --flows for the links that change most, or else for the busiest.
        scored: for --trips.
    """

    trips: int
    left_out: tuple[str, ...]
    links: list[dict[str, Any]]
    scored: ScoredTrips | None


def read_routes(config: TrainConfig) -> RouteTasks:
    """The tasks of --trips on --links."""
    with about("", columns="env_options"):
        columns = _headers(config.env_options)
        network = load_network(config.links, config.turns, nodes=config.nodes, columns=columns)
    features, costs = _names([config.features]), _names(config.costs)
    return route_tasks(network, config.trips, features, costs, columns=cast(Any, config.headers))


def changed_routes(
    tasks: RouteTasks, trained: Mapping[str, Any], config: EvaluateConfig
) -> tuple[RouteTasks, RouteTasks]:
    """The trips that are planned, on the run's network and on the one that `config` describes."""
    network = tasks.network
    if config.links or config.turns or config.nodes:
        network = _reloaded(network, trained, config)
    if config.picture is not None and network._coordinates is None:
        remedy = Remedy("give {} a table of 'node', 'x' and 'y'", nodes=...)
        raise InputError("--picture needs the coordinates of the nodes.", remedy)
    # A link's id may have commas in it, as (1, 2) does.
    whole = look_up(config.close, network.link_names) >= 0
    pairs = zip(config.close, whole, strict=True)
    closed = [link for word, known in pairs for link in ([word] if known else _names([word]))]
    network._positions("--close", closed)
    if network is tasks.network and not closed:
        return tasks, tasks
    with about("The run's trips and features must suit the changed network. "):
        now = tasks.on(network.close(closed))
    if not (lost := now.stranded):
        return tasks, now
    problem = (
        f"{len(lost):,} of {len(tasks.trip_names):,} trips have no route: {listing(lost, 20)}."
    )
    if not config.drop_stranded or len(lost) == len(tasks.trip_names):
        remedies = Remedy("close fewer links"), Remedy("leave them out with {}", drop_stranded=...)
        raise EndlessError(
            f"With these links closed, {problem}", *remedies[: 2 - config.drop_stranded]
        )
    RunWarning._issue(f"{problem} They are left out, both before and after.")
    return tasks.without(lost), now.without(lost)


def _reloaded(network: Network, trained: Mapping[str, Any], config: EvaluateConfig) -> Network:
    """The network with the tables that `config` names in place of its own."""
    columns = _headers(config.env_options or trained["env_options"])
    own, derived = network_tables(network, columns), config.links and not trained["turns"]
    turns = config.turns or (None if derived else own["turns"])
    nodes = config.nodes or (own.get("nodes") if config.picture else None)
    with about("", columns="env_options"):
        if config.links and turns is own["turns"]:
            names = load_network(config.links, columns=columns).link_names
            if odd := sorted({*names} ^ {*network.link_names}):
                raise InputError(
                    f"{config.links} adds or lacks the links {listing(odd)}, so the run's turns do "
                    "not suit it.",
                    Remedy("give it {} of its own", turns=...),
                    Remedy("keep every link, and {} those that are to go", close=...),
                )
        return load_network(config.links or own["links"], turns, nodes=nodes, columns=columns)


def score_routes(
    run: Run, config: EvaluateConfig, now: Scenario, before: RouteSolution, after: RouteSolution
) -> RouteScore:
    """Score any other trips, and write the flows and the picture that `config` asks for."""
    tasks, fit, scored = cast(RouteTasks, now.tasks), cast(SharedFit, run.result), None
    if config.trips is not None:
        headers = config.columns or run.config["columns"]
        columns: Any = parse_columns(headers, "--columns") | {"group": None}
        names = tasks.rewards.names, tasks.cost_names
        others = route_tasks(tasks.network, config.trips, *names, columns=columns)
        total = float(fit._reward.score(others, prices_of(vars(after))).sum())
        steps = choices_in(others)
        scored = ScoredTrips(len(others.trip_names), steps, total, total / steps)
    table = _compared(before, after)
    if config.flows is not None:
        read = config.links, config.turns, config.nodes, config.trips
        if config.flows.resolve() in {x.resolve() for x in (*read, *run.path.iterdir()) if x}:
            raise InputError(f"--flows {config.flows} would overwrite an input; give a new file.")
        write_table(table, config.flows)
    if config.picture is not None:
        save_picture(draw_routes(after, None if before is after else before), config.picture)
    sizes = np.abs(table["after" if before is after else "change"])
    largest = np.argsort(-sizes, kind="stable")[:SHOWN_LINKS]
    shown = largest[sizes[largest] > LEAST_CHANGE * table["before"].max()]
    kept, logged = {*tasks.trip_names}, cast(RouteTasks, run.tasks).trip_names
    return RouteScore(
        trips=len(kept),
        left_out=tuple(name for name in logged if name not in kept),
        links=[{header: column[row] for header, column in table.items()} for row in shown],
        scored=scored,
    )


def flow_columns(plan: RouteSolution) -> dict[str, Any]:
    """Each link with its ends, and how often the logged trips enter it."""
    table = plan.table
    return {x: table[x].tolist() for x in ("link", "from", "to")} | {"logged": plan.logged_flows}


def draw_routes(plan: RouteSolution, before: RouteSolution | None = None) -> "Figure":
    """The flows, or their change on the links that `plan` has."""
    earlier = before and _compared(before, plan)["before"][: len(plan.flows)]
    return cast("Figure", draw_flows(plan.network, plan.flows, before=earlier).figure)


def _compared(before: RouteSolution, after: RouteSolution) -> dict[str, Any]:
    """The links of `after`, and then any that only `before` has, which count as closed."""
    import pandas as pd

    old, new = (plan.table.set_index("link") for plan in (before, after))
    both = pd.concat([new, old[~old.index.isin(new.index)].assign(closed=True, flow=0.0)])
    flows = old["flow"].reindex(both.index, fill_value=0.0).to_numpy(), both["flow"].to_numpy()
    table: dict[str, Any] = {"link": both.index.tolist()}
    table |= {x: both[x].tolist() for x in ("from", "to")}
    table |= {x: both[x].to_numpy() for x in ("closed", "logged")}
    return table | {"before": flows[0], "after": flows[1], "change": flows[1] - flows[0]}


def _headers(options: Iterable[str]) -> dict[str, str]:
    return {k: str(x) for k, x in parse_columns(options, "--env-options").items() if x}


def _names(words: Iterable[str]) -> list[str]:
    return [name.strip() for word in words for name in word.split(",") if name.strip()]
