"""The model file, ONNX, and the migration of what earlier releases stored.

# model.safetensors

The tensors are the `state_dict` of what `sgai.load` returns. For the paper's network those are
`0.weight`, `0.bias`, `2.weight` and `2.bias` of `nn.Sequential(Linear, Sigmoid, Linear)`, in
float32. A table's model has the steps `stack` (if it reads words, keys or an embedding),
`standardize`, `gates`, `sigmoid`, `polytopes`, `output` and, for a regression, `quantity`; in
format 3 it has the paper's. A custom model's names begin with `model.`, and tensors that serve
`explain`, `reject` and `sgai.update` with `extra.`. The file holds no pickle, and all that
prediction needs. Its metadata entry `sgai` is JSON:

- `format_version`, `sha256`: The format is 4, and older ones open too. A newer one is refused, and
  so is a file that does not match its checksum.
- `model`: The architecture's `name` and its keys.
- `class_names`: In the order of the logits. Empty for a regression.
- `input_shape`, `feature_names`: One sample's shape; a table's features, with `COLUMN=VALUE` for a
  category, `COLUMN:PART` for a date and `COLUMN[i]` for a list; else null.
- `preprocessing`: Its `kind` is `numbers`; `pixels`, with the integer that is `white`; or `table`,
  with the `separator`, the `decimal` mark, all `file_columns`, the `columns` in use, and any that
  were `left_out`, with the reason. A `label` names the column or array of labels, and in a
  regression `quantity` has that column's `unit` and `decimal` mark. With a `backbone`, the kind is
  `folder`, or `table` with the `text` column, whose features come first. `positive` is 0 if the
  first of two classes is the rare one, and `text_labels` says that classes such as "1" were text.
- `preprocessing.backbone`: Its `name`, its `revision` on the hub or null, the `sha256` of its
  weights, an embedding's `length`, the start of the embedding of a fixed `probe`, and the
  `settings` of its tokenizer, pooling or image transform.
- `levels`, in `preprocessing` or its `backbone`: For image folders: the 16-bit values of black and
  white, or null if all images had 8 bits. Without the field they are 0 and 65,535.

Each of the `columns` has its `name`, and the fields of its encoding:

- Numbers: `fill`, for gaps.
- Categories: `categories`; `has_others` if only the frequent ones were kept; `by_value` if they are
  matched as numbers or times.
- Tokens: The `kind` `tokens`, with `values`, `terms` or both. The first feature is the value's
  number from 1, or 0. Then `slots` features hold the terms' numbers, the greatest first, and zeros.
  A term is a word in lower case, two with a space between, or under `letters` a `#` and three
  letters, with `_` for a word's edge.
- Any other: `kind`, and `fills` with a value for each feature. `dates` add `parts`, `order`,
  `zone`, `first_day`, and the `first_year` of the hundred that two digits stand for; an `amount`
  its `unit` and `decimal`; a `list` its `length`. `marked` numbers have the `parts` value, missing,
  and `=TEXT` for a code. `duration` and `flag` add nothing.

A column, or a `preprocessing` of the kind `numbers`, may have `offsets`: one for each feature,
subtracted before gaps are filled. The latter may have `fills` too.

# ONNX files

Under `inputs=features` the graph takes `features`, the float32 rows that the loaded module takes.
It gives `logits` and `probabilities`, or for a regression a float64 `prediction`, with no interval.
Its metadata holds the model's class names, feature names, input shape and preprocessing as JSON.

Under `inputs=columns` it has one input of shape (rows,) for each column in use, under that column's
name:

- Numbers, amounts, truth values, durations in seconds, and categories that are distinct numbers:
  doubles, with NaN for a gap. Lists have the shape (rows, length).
- Other categories, and texts: strings in NFC, with "" for a gap. A category must be spelt as in
  training, or in lower, upper or title case.
- Dates: int64 seconds since 1970, with the least int64, which is NumPy's NaT, for a gap. A column
  with a time zone takes UTC, and its offsets are known up to the year 2100.

A graph that reads words needs the operator Tokenizer of onnxruntime. All others use only standard
operators. A backbone's text, and a column in which the spelling of a number counts, are refused.
"""
