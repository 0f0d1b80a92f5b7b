# W&B's own sweep agent drives train.py. From the repository's root:
#   wandb sweep --project cirl examples/wandb_sweep.yaml
#   wandb agent ENTITY/cirl/SWEEP_ID
# It asks how the amount of data and the estimator affect the policy once the budgets are gone.
program: train.py
method: grid
metric:
  name: unconstrained/error/occupancy
  goal: minimize
parameters:
  episodes:
    values: [10, 100, 1000]
  estimator:
    values: [occupancy, likelihood]
  budgets:
    values: [[0.02, 0.02], [0.05, 0.05]]
  regularizer_weight:
    value: 1.0
  held_out:
    value: false
  seed:
    values: [0, 1, 2]
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - ${args}
