"""The two searches, from a checked experiment to its findings."""

from dataclasses import replace
from functools import partial

from simkit.experiments.config.experiment import Experiment
from simkit.experiments.execution.jobs import Job
from simkit.experiments.execution.workers import Workers
from simkit.experiments.search.load.steady import find_capacity
from simkit.experiments.search.output.capacities import Capacities
from simkit.experiments.search.output.tunings import Tunings
from simkit.experiments.search.planning import cores_per_search, run_searches, tune_settings
from simkit.experiments.search.tuning.contest import contests
from simkit.experiments.search.tuning.costs import hourly_cost
from simkit.experiments.search.tuning.sizing import size
from simkit.experiments.search.tuning.space import build_spaces
from simkit.experiments.search.tuning.tasks import tune_run
from simkit.experiments.search.tuning.tuner import Problem


def find_capacities(experiment: Experiment, workers: Workers) -> Capacities:
    task = partial(find_capacity, experiment.repeats, tune_settings(experiment).budget_s)
    jobs = {run.label: Job(task, run) for run in experiment.runs}
    by_run, errors = run_searches(experiment, jobs, workers)
    return Capacities(experiment, errors, by_run)


def find_tunings(experiment: Experiment, workers: Workers) -> Tunings:
    settings = tune_settings(experiment)
    with experiment.source.locating():
        for run in experiment.runs:
            hourly_cost(run.scenario(), settings.gpu_hour_price)
        spaces = build_spaces(experiment, settings)
    problems = {
        label: Problem(own, experiment.repeats, settings.gpu_hour_price, settings.budget_s)
        for label, own in spaces.items()
    }
    cores = cores_per_search(experiment, workers)
    jobs = {
        run.label: Job(partial(tune_run, replace(problems[run.label], cores=cores)), run)
        for run in experiment.runs
    }
    by_run, errors = run_searches(experiment, jobs, workers)

    ranked = contests(experiment, by_run)
    follow_ups = {key: job for contest in ranked for key, job in contest.follow_ups(problems)}
    testers = replace(workers, task="the tests of the best settings")
    answers, later_errors = run_searches(experiment, follow_ups, testers)
    for contest in ranked:
        contest.conclude(answers)
    sizings = {run.label: size(run, by_run[run.label].best, settings) for each in ranked for run in each.runs}
    return Tunings(experiment, errors | later_errors, by_run, sizings, ranked)
