"""One run: settings → inputs → fit → analysis, all told as events."""

from collections.abc import Iterable

from cirl_agents.errors import ConvergenceError
from cirl_agents.irl.results import SharedFit
from cirl_agents.runs.analysis import analyse
from cirl_agents.runs.constraints import learn_constraints
from cirl_agents.runs.inputs import Inputs, load_inputs
from cirl_agents.runs.methods import unsuitable
from cirl_agents.runs.parsing import is_code
from cirl_agents.runs.real.sampling import SampledInputs, learn_from_samples, load_sampled
from cirl_agents.runs.real.ways import with_way
from cirl_agents.runs.reporting.events import Ended, Listener, Produced, Reporter, Warned
from cirl_agents.runs.reporting.pictures import draw_rewards, draw_scenario, with_doubts_marked
from cirl_agents.runs.reporting.recording import Recorder
from cirl_agents.runs.scenario import Outcome
from cirl_agents.runs.settings import LEARNERS, TrainConfig, as_flag
from cirl_agents.runs.stages import (
    check_plan,
    clone,
    demonstrate,
    fit_weights,
    learn_policy,
    solve_model,
)
from cirl_agents.runs.storage.folder import AGENT, MODEL, PICTURE, Run, Status, layout_of, load_run
from cirl_agents.solvers.forward import Solution
from cirl_envs.errors import InputError, each_warning_once, reworded


def train(config: TrainConfig, listeners: Iterable[Listener] = ()) -> Run:
    """Do the run that `config` describes, and return what its folder holds.

    A run that is interrupted or does not converge keeps what it reached, and says so in its
    `status`. Bad input, and a problem with no answer, raise ValueError and leave no folder.
    """
    recorder = Recorder()
    report = Reporter([recorder, *listeners])

    def note(problem: Exception, place: str = "") -> None:
        report(Warned(place + reworded(problem, as_flag), type(problem).__name__))

    with each_warning_once(note, show=True):
        if problem := unsuitable(config := with_way(config)):
            raise InputError(problem)
        inputs: Inputs | SampledInputs
        if config.way == "samples":
            inputs = load_sampled(config)
            started = recorder.claim(inputs.config, None, version=2, source=AGENT)
        else:
            inputs = load_inputs(config, report.enter)
            layout = layout_of(inputs.scenario, inputs.config)
            started = recorder.claim(inputs.config, inputs.coverage, **layout)
        status: Status = "finished"
        try:
            report(started)
            if isinstance(inputs, SampledInputs):
                learn_from_samples(inputs, report)
            else:
                _work(inputs, report)
        except (KeyboardInterrupt, ConvergenceError) as stop:
            if isinstance(reached := getattr(stop, "result", None), Solution | SharedFit):
                report.keep(reached)
            status = "interrupted"
            if isinstance(stop, ConvergenceError):
                status = "unconverged"
                note(stop, f"{report.stage}: ")
        except (ValueError, OSError):
            if not recorder.has_result:
                report(Ended(None))
                recorder.release()
            raise
        report(Ended(status))
    own = ":" in config.regularizer and status == "finished"
    network = config.reward if is_code(config.reward) else None
    regularizer = inputs.regularizer if own else None
    return load_run(recorder.path, unfinished=True, regularizer=regularizer, reward=network)


def _work(inputs: Inputs, report: Reporter) -> None:
    scenario, fit, lesson = inputs.scenario, None, None
    source = layout_of(scenario, inputs.config).get("source", MODEL)
    report(Produced(source, scenario.models[0] if scenario.lone else scenario.tasks))
    result: Outcome
    if inputs.config.task == "rl":
        find = learn_policy if inputs.config.solver in LEARNERS else solve_model
        result = find(inputs, report)
        check_plan(inputs, scenario, result, report)
    elif inputs.candidates is not None:
        scenario, result = learn_constraints(inputs, *demonstrate(inputs, report), report)
    elif inputs.config.method == "cloning":
        result = clone(inputs, *demonstrate(inputs, report), report)
    else:
        scenario, optima = demonstrate(inputs, report)
        with scenario.explaining():
            fit = fit_weights(inputs, scenario, optima, report)
        scenario = scenario.with_estimates(fit)
        result, lesson = analyse(inputs, scenario, fit, optima, report)
    # The picture of routes comes with their flows, and a grid's busiest points would show nothing.
    if not scenario.on_roads and inputs.config.way != "grid":
        with report.optional("Drawing"):
            side_by_side = lesson and draw_rewards(lesson.models, lesson.plans, lesson.errors)
            marked = side_by_side and with_doubts_marked(side_by_side, fit)
            report(Produced(PICTURE, marked or draw_scenario(scenario, result, fit)))
