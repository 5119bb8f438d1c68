"""A saved model and a user's file to predictions, a chunk of rows at a time.

# The output of sgai predict

Set the keys that say how to read a table for each input. Only the order of dates is taken from the
model, and the decimal mark where the input leaves it in doubt. An existing `output` is replaced,
unless it is an input, lies in the input folder and holds no predictions, is a table with the
model's columns, is a workbook of several sheets, or cannot be read.

The output has a row for each sample, in the input's order: the columns in `keep`, `prediction`,
`unknown` if you set `reject`, a probability `p_CLASS` for each class, and for images `file`, by
which they are sorted. A regression has no probabilities, but `lower` and `upper` if you set
`interval`. `explain` adds `reason_1`, `contribution_1` and so on, by falling size. For two classes
they explain the log-odds of the second class. The input is read 1,024 samples
at a time, so it may be larger than memory. If it has labels, in the label column, a label array or
class folders, the command prints accuracy and balanced accuracy, or RMSE, MAE and R². On a job's
test rows, that is the job's `test_accuracy`.

- Columns are matched by name, whatever their case, and other columns are ignored. Those that
  training left out may be missing. If either table has no header, they are matched by order.
- A row of nothing but gaps keeps its place, as does a blank line in a file of one column. A model
  that cannot fill gaps leaves its prediction empty. Totals and repeated headers are not rows.
- `reject` also flags a row with a category that the model does not know, or with nothing but gaps.
- `keep` takes any column of the input, and copies it as written, with its leading zeros.
- `skip_unreadable=true` gives no prediction for an unreadable row or image, so `keep` an id with
  it.
- Images are converted to the model's size and channels.
- In a CSV or TSV, a label or kept text that a spreadsheet would run as a formula, such as `=high`,
  gets a leading apostrophe. An xlsx file holds it as written, as text.
- The untrained mean readout ranks the classes, but its probabilities are nearly equal. A job's
  `test_calibration_error` says how far to trust them.
"""
