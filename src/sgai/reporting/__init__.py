r"""Turns results into tables, figures and console summaries.

# A report's files

`sgai report` reads every job under `runs`, finished or not, and writes there:

- `report.html`: One page that needs no other file and runs no script. It opens with its findings
  and a picture.
- `results.csv`: A row for each job: its state, keys, scores, seconds and error. Text that a
  spreadsheet would take for a formula gets a leading `'`.
- `differences.csv`: Each paired difference in test accuracy, unrounded: `difference`, its
  interval's `low` and `high`, `p` and `p_holm`.
- `results.tex`: The tables of differences, rates, targets and settings, for booktabs. It compiles
  alone, or you can `\input` it. A letter that pdfLaTeX lacks is shown by its code.
- `figures/`: Each figure as a vector PDF with TrueType fonts, and as a PNG.

A report replaces only what an earlier report wrote, which `.report.sha256` lists. If one of these
names belongs to a file of yours, or to one that you have edited, it stops before it writes
anything.

# A study's tables

A *setting* is a group of jobs that differ in their seed alone. Its scores are means ± the
half-width of a 95% t interval. Seeds share the test set, so no interval covers its sampling error.
Copies of a job count once, and a data set whose files changed between jobs counts as two. So does a
data set run at two values of `val_fraction`, since its validation rows differ. Versions of your own
code are separate settings, such as `my_init.start #3f9c1a`, and a note names the latest.
`reference` takes that name, in quotes.

- Warnings: Each warning that a job gave, with the keys that those jobs share.
- Failed and unfinished jobs: Each with its keys and error, including jobs that never started.
- Recommended τ: If `tau` was swept: for each data set, `shots` and `label_noise`, the best mean
  validation accuracy of the subspace classifier, as in the paper. If λ was swept, it is chosen
  together with τ. Jobs with a fixed `rank` or `width` take no part.
- Best network: For the same groups, the best mean validation accuracy after training, baselines
  included.
- Each method at its best: If `optimizer.lr` or an `init_args` key was swept: the best mean
  validation accuracy among the values with the most seeds, with a note if that is at the grid's
  edge. The differences, targets and figures then take only those values.
- S-GAI against its baselines: Pairs that differ only in `init`, in those values, and in keys that
  change no weight; a note names any method left without a pair. The lead is the difference in test
  accuracy, paired by seed. Its p-value is the paired t test's, corrected by Holm's method for all
  rows. It is blank if all seeds give the same difference.
- Time to a target: The steps and seconds until validation accuracy first reaches `target`, with the
  seconds to build the start. They are given only if every seed gets there.
- All settings: A row for each setting, with a column for each swept key. The subspace classifier's
  scores stand in S-GAI's rows.

A tie goes to the narrower network, and a chosen setting with fewer seeds than others is marked.
With `val_fraction=0` nothing is chosen.

# A study's figures

- `tau`: Test accuracy and width against τ. It needs two or more values of `tau`.
- `width`: Test accuracy against the width. It needs two or more values of `width`, the key that
  fixes the exact number of hidden units in place of τ.
- `shots`, `label_noise`: Test accuracy against that key. It needs two or more values of it.
- `lambda`: The subspace classifier against λ, and at λ = 0. It needs two or more values of `lam`.
- `rho_beta`: A heat map of validation accuracy, or of test accuracy at `val_fraction=0`. It needs
  two or more values of `rho` or `beta`.
- `learning_curves`: Validation error by epoch, or by step under `val_every`. A curve ends with its
  shortest seed. It needs a job that trains.
- `time_to_accuracy`: Validation error by seconds of building and training. It needs a job that
  trains, or several settings.

Each data set has a panel. Each `init`, `protocol`, `readout` and `parametrization` has a line, and
so have the values of other swept keys, up to eight lines. Any further keys are fixed at the best
setting's values, and named in the panel's title. The colour shows the method, a band the 95%
interval within 0 to 100%, and a figure's panels share their scales.

A job that reuses another's decomposition would look too fast, so it is charged the longest time
among the jobs that share it. A baseline is not charged for the class decomposition, which only
gives it its width, and random weights under the mean readout start at 0 seconds. For times without
the cache, sweep with `cache_gb=0` and one job at a time.

# One job's page

If `runs` holds exactly one finished job, the page shows how its final network does on the test
rows, in place of the tables that compare jobs. For a job of a sweep, give that job's own folder.

- Test scores: The accuracy beside that of always predicting the most frequent test class, the
  balanced accuracy, the log loss and the calibration error.
- The opening: The score beside the trivial baseline, how the rows were split, and what became of
  each column.
- `figures/curves`, and a table of thresholds: For two classes: the ROC and precision-recall curves,
  and what each threshold flags.
- Confusion matrix, `figures/confusion`: Counts, shaded by their share of the true class. Of more
  than 30 classes, the 30 in the most frequent mistakes, and a column for all others.
- The most frequent mistakes: Up to ten pairs of classes, if there are more than three classes.
- The most confident mistakes, and training rows that may be mislabelled: With a backbone or
  `model=embedding`: up to 20 of each, with thumbnails or texts. Each training row is scored by a
  head fitted on the other four fifths, and those whose label gets the lowest probability are shown.
- Precision, recall and F1: For each class, and their means, as scikit-learn's `average="macro"`:
  0/0 is a dash, and counts as 0. Of more than 30 classes, the 30 with the lowest F1 come first, and
  a folded table has all.
- Reliability, `figures/reliability`: Ten equal bins of probability, each with its rows and Wilson's
  95% interval. For two classes, the probability of the second against its share of the rows; for
  more, that of the predicted class against the accuracy. `test_calibration_error` always uses the
  latter, with 15 bins.
- The columns that matter, `figures/importance`: The 20 columns with the highest permutation
  importance. A folded table has all that were measured.

A regression's page has these in place of the parts on classes. In a sweep, regressions get one
table of their own.

- Test scores: RMSE, MAE and R², beside those of always predicting the training rows' mean.
- `figures/predicted`, `figures/residuals`: Up to 2,000 test rows: predicted against true, and the
  errors against the prediction, with those outside their 90% interval marked.

# Permutation importance

One column is shuffled among the test rows, five times, and the rise in log loss and the fall in
accuracy are recorded, or the rises in RMSE and MAE. All features of a table's column move together,
such as its categories or the parts of a date. An array's columns are named `X[:, j]`. Images, and
other samples with several axes, have no columns.

It tells what this network relies on, not what the data could do without: a column scores low if
others repeat it. If you drop columns by it, the next test accuracy on the same rows is biased
upwards.

The work is planned from the network's size, so the seed decides the result:

- Rows: At most 5,000, and fewer where the work would exceed about 10¹⁰ multiply-adds, down to 100.
- Columns: All, up to 48, and up to 200 if the budget allows 300 rows. Otherwise a search picks 24:
  it shuffles groups of neighbouring columns, and keeps halving the 24 groups that move the
  predictions most. It can miss a weak column in a group of unused ones.
- Network: If 100 rows would take over 40 times the budget, nothing is measured, and the page says
  so.

It counts in the job's `seconds.total`. The budget does not see all work in a custom model, such as
an LSTM's.
"""
