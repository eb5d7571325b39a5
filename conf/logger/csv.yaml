# Metrics by step, in csv/version_N/ of the run directory, with a new N for each resume.
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  name: csv
