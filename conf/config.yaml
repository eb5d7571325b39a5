# Each default is defined once, here or in a config group. All can be overridden on the command line.
defaults:
  - run_schema # targi.training.config.RunConfig
  - _self_
  - dataset: synthetic
  - sampler: arns
  - loss: margin
  - optimizer: adamw
  - scheduler: cosine
  - trainer: default
  - callbacks: null # one option or a list, added to the callbacks below
  - logger: csv # one option or a list
  - model: targi # after the groups above, so that a model can override their settings
  - experiment: null # tuned settings for one dataset
  - ablation: null
  - multirun: null # a predefined sweep from multirun/
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
steps_per_epoch: 200 # training steps between validations; null means one pass over the facts
negatives: 10 # for each query; each target yields a tail query and a head query
share_negatives: false # true samples `negatives` in total for a step, and scores every query against all of them
mask_known_facts: true # false allows a query's other known answers to be negatives
use_cuda_graphs: true # on a GPU, replay the forward and backward passes as a CUDA graph where possible
threads: null # null divides the cores among the parallel jobs or ranks
resume: null # a run directory to resume
init: null # initial weights: a run or model directory, an ULTRA checkpoint, or `pretrained`; trainer.max_epochs=0 only evaluates them

optimizer: # the other keys are the optimizer's arguments
  _target_: null # any optimizer class; it takes precedence over `method`
  bfloat16: true # allow reduced-precision float32 matrix products in training, on hardware where they are faster

resplits: # a re-split holds out some of a training graph's facts as the targets of a step
  count: 64 # cached re-splits that the steps cycle through; at least one for each training graph
  target_share: 0.25 # the fraction of the facts that is held out
  max_facts: 100000 # a larger graph is trained on sampled subgraphs of this size
  max_queries: 8192 # a step uses a random subset of the queries if its re-split has more
  hide: # a function (graph, target_share, rng) -> (graph of the remaining facts, targets)
    _target_: targi.data.splits.connected.hold_out_facts
    _partial_: true

validation: # after each epoch; the metrics in results.json are always exact
  exact_up_to: 50000 # entities; above this, ranks are estimated from L-WD-sampled candidates
  candidates: 2000 # for each relation, when estimating
  max_queries: 20000

callbacks: # the run adds ARNSCallback and the checkpointing that resuming requires
  progress_bar:
    _target_: targi.training.callbacks.TrainingProgressBar
    refresh_rate: 2
    console_kwargs: { stderr: true }
  learning_rate_monitor:
    _target_: pytorch_lightning.callbacks.LearningRateMonitor

logger:
  _target_: null # any Lightning logger; the other keys are then its arguments

hydra:
  searchpath:
    - pkg://targi.training.config # importing it registers the schema and the benchmarks
  output_subdir: null
  callbacks:
    password_check:
      _target_: targi.experiments.password_check.PasswordCheckCallback
    winner:
      _target_: targi.experiments.best_trial.BestTrialTestCallback
  run:
    dir: outputs/${run_name:${now:%Y-%m-%d_%H-%M-%S}_${unique:}} # under SLURM, all tasks and requeues of a job share one name
  sweep:
    dir: outputs/sweep-${sweep_digest:} # repeating a command reuses its directory and skips finished jobs
    subdir: . # each job creates its own subdirectory, named by its config
  help:
    template: |
      Train a model, test its best epoch and save it.

        targi train dataset=nl50 sampler=arns
        targi train dataset=folder dataset.path=facts.csv
        targi train -m dataset=nl50,nl100 seed=0,1,2
        targi train resume=RUN_DIRECTORY

      Config groups (group=option):

      $APP_CONFIG_GROUPS
      Config (key=value):

      $CONFIG
