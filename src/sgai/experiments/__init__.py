r"""A job from its config to its result, and sweeps of jobs. Start at `run`.

# A job's folder

Each job gets a folder under `hydra.sweep.dir`, such as `mnist-sgai-full-tau0.9-seed0-3f9c1a07be`.
The name ends in a hash of all keys that affect the result, and of your own code. Given the same
`hydra.sweep.dir` again, a job resumes.

- `result.json`: Scores and settings. Written last and atomically, so with a whole model beside it,
  it marks a finished job.
- `unfinished.json`: Until the job finishes: the `config`, and the latest attempt's `error`, if it
  had one.
- `model.safetensors`: The final network, for `sgai.predict` and `sgai.load`.
- `diagnostics.json`: The figures of one job's report.
- `test_rows.csv`: The rows that were held out, if the job split your data.
- `checkpoints/last.ckpt`: Lightning's state after the last epoch. Its `global_step` counts blocks
  of batches where the job used them.
- `checkpoints/best.ckpt`: The same after the epoch with the least validation loss, if the job
  trains and validates.
- `events.out.tfevents.*`: TensorBoard events. If the folder's name lacks a swept key, they lie in a
  subfolder such as `optimizer.lr=0.01`, so that the run's name shows it.
- `train.log`, `.hydra/`: The log, and the config as Hydra composed it.

# result.json

Accuracies lie in 0..1. Validation fields are null at `val_fraction=0`. For any other model than the
paper's, and for `init=auto`, `width` counts the units and channels of all hidden layers, and
`ranks`, `rho`, `beta` and the subspace scores are null. A baseline has no `ranks` or subspace
scores either. The format is 3. Formats 1 and 2 lack `checkpoint` and `warnings`, and 1 lacks
`parameters`.

- `format_version`, `versions`: This file's format, and the versions of Python and the main
  packages.
- `config`, `data_fingerprint`: The resolved keys, and a SHA-256 of the data as it was read. A key
  that was added after the job ran is missing. A custom DataModule's arguments are under
  `data.arguments`, and the hashes of your own code under `code`.
- `ranks`, `width`: Directions per class in label order, summed over its components and without
  patches; the hidden layer's width.
- `rho`, `beta`: The values in effect.
- `head`: For `model=embedding` only: the `shrinkage`, `gamma`, `rank` and `column_weight` that it
  chose. Its `width` counts directions.
- `parameters`: The number of the network's parameters.
- `checkpoint`: The job's last checkpoint, relative to its folder.
- `initial_test_accuracy`: Before training.
- `test_accuracy`, `val_accuracy`, `test_balanced_accuracy`: After training, for the network as
  saved.
- `test_nll`, `test_calibration_error`: Mean cross-entropy in nats, and expected calibration error
  over 15 bins.
- `test_roc_auc`, `test_average_precision`: For two classes, those of the class that a threshold
  decides on. For up to 20, means over each class against the rest.
- `baseline_accuracy`: On the test rows, of always predicting the most frequent training class.
- `rows`: The number in `train`, `val` and `test`, and whether the test set `is_split` from your
  data.
- `task`: `classification` or `regression`. A regression has null for every accuracy, and the next
  three rows. Earlier formats lack it.
- `test_rmse`, `test_mae`, `test_r2`, `val_rmse`, `val_r2`, `initial_test_rmse`: In the target's
  units. R² is null if the true values are all equal.
- `baseline_rmse`, `baseline_mae`, `baseline_r2`: The same on the test rows, for always predicting
  the training rows' mean.
- `test_coverage`, `test_interval_width`: The share of test rows within their 90% intervals, and
  those intervals' mean width.
- `cv_accuracy`, `cv_nll`, `cv_rmse`, `cv_r2`: On the held-out folds of the training rows, before
  any training. Null if the job made no folds. `cv_copies` counts the copies of rows that they leave
  out.
- `unseen_keys`: If a key recurs: its `column`, and the `accuracy` and `nll`, or `rmse` and `r2`, on
  unseen values.
- `in_place_of_test`: Under `data.test_fraction=0`, where all test scores are null: the `rows` that
  stood in, and their `scores` under the test fields' names.
- `columns`: For a table: what became of each column, in words.
- `subspace_accuracy`, `subspace_accuracy_no_residual`: The subspace classifier on the test set, at
  `lam` and at λ = 0.
- `subspace_val_accuracy`: The same at `lam`, on validation rows.
- `history`: For each `epoch` from 0: its last `step`, training `loss`, `train_accuracy`,
  `val_loss`, `val_accuracy`, and `seconds` since training began. A regression adds `train_rmse` and
  `val_rmse`, and its loss is the mean squared error over the target's variance.
- `warnings`: What the job warned of. Of a sweep's jobs that share their data, only the first has
  the reader's warnings.
- `kept_epoch`, `checks`: The epoch that was saved and scored; the validations within epochs, each
  with `step`, `val_loss`, `val_accuracy` and `seconds`.
- `seconds`: `data`, `geometry` (all that builds the starting weights), the part of it for the
  classes' `decomposition`, `train` and `total`.

Epoch 0 is the untrained network, and its training scores come from at most 2,000 rows. Later ones
are means over the epoch's batches.

# diagnostics.json

Each job stores these figures, so the report needs neither its data nor its model. A job from a
release that did not write the file is still reported, with a note on what it lacks.

- `format_version`, `class_names`: 1; the names in the order of the logits.
- `confusion`: `[true class, predicted class, rows]` for each cell that is not 0, with classes
  numbered from 0.
- `reliability`: For each bin with rows: its `rows`, the `events` among them, and their mean
  `probability`.
- `decisions`: For two classes: the `positive` one, up to 200 points `[hits, false alarms]` of its
  `curve`, and `[threshold, hits, false alarms]` for some `thresholds`.
- `importance`: The `rows` used, the data's `n_columns`, and the measured `columns`, the most
  important first. Each has a `name`, and `loss_rises` (nats) and `accuracy_falls` (0..1) with a
  value for each shuffle.
- `rows`, `sample`: For a regression, in place of the classes, `confusion` and `reliability`: the
  number of test rows, and lists of the `true`, `predicted`, `lower` and `upper` values of up to
  2,000. Its `importance` has `rmse_rises` and `mae_rises`.
- `why_no_importance`: The reason, if `importance` is null.
- `confident_mistakes`, `suspect_labels`: If the job has them: each sample's `place`, its `text`
  (400 characters at most) or `thumbnail` (a JPEG in base64, with no metadata), its `label` and
  `predicted` class, and `label_probability` and `predicted_probability`.

# test_rows.csv

For images it has each held-out `file`. For tables and arrays it has each `position` among the
samples, from 1, which is also its row among `sgai.predict`'s predictions for that input. Skipped
rows are not counted. For tables it adds the `row` in the file, counting titles and blank rows.

# TensorBoard

Step 0 comes before training. Under `train/` and `val/`, and for pictures, a step is an epoch.

- Scalars: Loss and accuracy, or RMSE, on training and validation rows, by step under `val_by_step/`
  if you set `val_every`, and any diagnostics.
- Text: The final scores.
- Images: Class spectra with the τ cut; class means and leading directions, as pictures or by
  feature; gate activations and the confusion matrix, before and after training. A baseline has only
  those two, and a deep model only the confusion matrix. Both show at most 200 classes. A regression
  has predicted against true values, and residuals.
- HParams: One row for each job, with its main keys, and its final scores under `result/`.
  TensorBoard shows five columns at first: tick `tau` and others on the left.

Names in Chinese, Japanese or other scripts are drawn in any installed font that has them, such as
Noto Sans CJK. With no such font, a picture shows their codes, as in `\u732b`, and the job warns. A
console whose encoding lacks a letter shows its code too. Files always hold the names themselves.

# Controlling training

- `scheduler`: It changes the rate at every step, and spans all `epochs` even if the job stops
  early. `cosine` falls from `optimizer.lr` to 0. `one_cycle` is PyTorch's `OneCycleLR` with that
  peak, and with constant momentum. `auto` warms up for 200 steps, but for at most a quarter of the
  run, or after the mean readout a tenth.
- `early_stopping`: The epoch with the least validation loss is saved and scored. That may be epoch
  0, the untrained network.
- `callbacks`, `logger`: Any number of each, by name. A logger's `save_dir` is the job's folder
  unless you give one; `${hydra:…}` cannot be used. MLflow writes to `$MLFLOW_TRACKING_URI`, or else
  to `mlflow.db` in the current folder. It gets all scalars by step, beside sgai's own TensorBoard
  events.

A job resumes exactly with all of these, provided that a callback of your own keeps its state in
`state_dict`.

# Errors

The keys of every job in a sweep are checked before the first one starts. A wrong value stops the
command with one line and a non-zero status.

So do an import path that cannot be imported, and keys that conflict, such as `readout=gaussian
init=xavier`. A job that fails later, on unreadable data, a Trainer option that Lightning refuses or
a loss that is not finite, writes the cause to the screen and to its `train.log`, and leaves no
`result.json`. A sweep goes on with its other jobs, names the error in its closing table, and exits
with a non-zero status.

Hydra reads `2024_01` as a number and refuses letters such as é, so quote such a path twice:
`"data.path='2024_01'"`.

# Keys without effect

Each distinct job runs once. Combinations that differ only in keys without effect share one folder,
which may be that of an earlier sweep. `hydra/sweeper=basic` runs them all.

- `rho`, `beta`: On any `init` but `sgai` and `shuffled`, except that `pca` uses `beta`.
- `tau`: Beside `width` or `rank`, except on `pca`.
- `+init_args.KEY`, `+readout_args.KEY`: On a built-in part, except `scale`. A key that no job takes
  is refused.
- `parametrization`, `optimizer`, `epochs`, `batch_size`, `scheduler`, `early_stopping`,
  `val_every`: Under `protocol=zero_epoch`.

# Resuming after an interruption

Run the same command with the same `hydra.sweep.dir`, and with more values if you like.

- A result: Is not run again. If the data or the backbone has changed since, it fails and keeps the
  result.
- A result, but its `model.safetensors` is missing or damaged: Builds the model again, from its
  checkpoint if that is there. If the scores then differ, the old result is kept as `result-1.json`.
- A damaged result: Fails until you delete that `result.json`.
- A checkpoint: Builds its geometry again, and resumes after the last whole epoch.
- A damaged checkpoint: Says so, and starts again.
- A checkpoint for other data: Says so, leaves it in place, and starts again with `checkpoints-1/`.
- Through `hydra.run.dir`: the work of another config or another version of your code, or a file of
  yours that the job would overwrite: Is refused.
- A job that is running now: Waits for it, and takes its result.

A job that was stored before `parametrization` existed keeps its result, and resumes as it began.
Tables show it apart from scaled jobs. To add seeds or baselines to it, give
`parametrization=plain`, and to run it anew `parametrization=scaled`.

Checkpoints are replaced atomically, so a job survives `kill -9` at any moment. On one kind of CPU
and at one thread count, the final weights are bit for bit those of an uninterrupted run. The
launchers choose different thread counts, so set `OMP_NUM_THREADS` to compare them exactly. `epochs`
is part of a job's config: raising it makes a new job. So does an edit to your own code.

On a full disk a job ends with one line that names the file. Make room, and run the same command.

A data set is downloaded by one job while the others wait. That, and waiting for a running job, need
file locks; on a file system without them a job warns and continues.

# Jobs of earlier releases

A model encodes its input by the plan that it stores, whichever release made it. A finished job
keeps its result and model, even if its files are now read differently; another `hydra.sweep.dir`
runs it anew. If those files are newer than its result.json, they count as changed: the job fails,
and keeps its result. An unfinished job whose data now reads differently starts anew, says so, and
leaves its checkpoint in place.

# Your own code

Your code counts by its source. A hash of it is part of the job's name, and is stored in
`result.json` under `config.code`. After an edit, the same command runs a new job beside the old
one, and the report keeps the versions apart.

These count: the module of an `init`, a `readout`, or the `_target_` of a model, DataModule or
callback; a module that one of their arguments names, and a file that a model's argument names; and
your modules that those import, at any depth. If a module calls `import_module` or the like, all
modules in its folder and one level below count. A logger, libraries from a package index, and other
files that your code opens do not.

A command reads your modules once, when it starts. All its jobs run that source under every
launcher, so you can edit while a sweep runs.

The saved model and the checkpoint need none of your files: loading, predicting and reporting never
import what a stored file names.
"""
