"""Reads CSV, TSV, Parquet and xlsx tables, and encodes their columns as features.

# Naming columns

A column is given by name, in any case, or by number from 1; -1 is the last.

`header`, `decimal`, `date_order`, `sheet`, `sep`, `encoding` and `skip_unreadable` also apply to
`data.test_path`. A key that does not apply to a file's format, such as `sep` for Parquet, is
ignored. Hydra needs punctuation quoted twice, as in `"data.sep=';'"`, so `data.sep=semicolon` is
easier.

# Formats

- CSV, TSV: The separator (comma, semicolon, tab, bar or space), the encoding, decimal commas and
  thousands separators are detected. A title above the header is skipped. Quotes that would join
  whole rows into one cell are text, as in most TSV files. A header that is one name short, as from
  R's `write.table`, means that each row begins with its name.
- ARFF: Dense or sparse, with its declared names, categories and date formats. Row weights are
  ignored, and relational attributes are refused.
- Parquet: With its stored types. A column of equally long lists, such as embeddings, gives a
  feature for each position.
- xlsx: A formula counts as the value that the spreadsheet last saved for it, or as its own text if
  none was saved. A cell that is merged downwards holds its value in each row.

If a file is ambiguous, as with `1,234` and no other evidence, the job stops and names the key to
set. [chardet](https://pypi.org/project/chardet/) judges the encoding from the first 8 MB. If those
are plain ASCII, the file is read as UTF-8, and if later bytes do not decode, the job asks for
`data.encoding`.

- `t.csv.gz`, or `.bz2`, `.xz`, `.zst`: The table in it.
- A folder, or a zip or tar archive: Its only table; or `train.csv` with `test.csv` as the test set,
  under those or similar names, such as `adult.data` and `adult.test`.
- `titanic.zip/train.csv`: That file of the archive.
- A folder of Parquet parts, as from Spark, Dask or Hugging Face: One table. Folders such as
  `year=2024/` give a column, and `_temporary/` is not read.
- A Delta Lake, Iceberg, Hudi or Spark streaming table: It is refused, because its deleted rows
  still lie on disk. Export it to plain Parquet.

# Rows that are not data

In a text file or a sheet, these are left out with a note, in training and in prediction:

- a repeat of the header, as where files were joined;
- a totals row that the workbook declares;
- a row whose numbers are the sums of those above it, if it is the last, or if its only text is a
  caption such as `Total` or `Subtotal`; and likewise a row of means at the end. A caption that any
  other row has is an ordinary value.

A row of nothing but gaps is left out of training, and gets a prediction.

# Columns

Each column's encoding is fitted on the rows outside the test set, and saved with the model.

- Numbers, or `true` and `false`: One feature.
- Numbers over 16,384 times their spread, such as meter readings: The same less a round offset, as
  in `meter-1700000000`, since float32 would blur them.
- Codes that spell one number, such as `01` and `1`, or `250.1` and `250.10`: The number, and a 0/1
  feature for each such spelling that 5 rows have. If over three numbers differ only in final zeros,
  that is formatting.
- Text: One 0/1 feature for each value that two rows or more have, an empty cell included. Any other
  value sets none of them, with a warning. Values are matched as labels are, and a gap in any
  spelling as the gaps of training.
- Text with over 100 values, or over half as many values as rows: Under `experiment=auto`, all
  recurring values, and words. Otherwise the same for the values of at least 5 rows, up to the 250
  most frequent. `data.categorical` takes all that two rows have.
- Dates or times: Up to nine features.
- Durations, such as `2 days 03:00:00`: Seconds.
- Amounts in one unit, such as `$1,200` or `12 kg`: The number, if there are over 10 values. Fewer
  are categories. `K`, `M` and `B` multiply it after a currency, as in `$56.7M`, or beside each
  other.
- Lists, also as text such as `[0.1, 0.2]`: One feature for each position.
- One number, and otherwise gaps: Whether the cell is filled.

A gap is an empty cell, or `NA`, `N/A`, `NaN`, `null`, `None`, `?` or `-`. Outside categories it
takes the feature's median, and the job logs how many cells were filled. Under
`data.mark_gaps=true`, which `experiment=auto` sets, a column of numbers with five or more gaps also
gets a 0/1 feature for them.

# Columns that are left out

These are left out in one pass, and one note lists them with their reasons. `data.include` brings
back one that holds numbers or text, and `data.ignore` leaves out others.

- An index: An unnamed first column of distinct values, as R and pandas write, also as `Unnamed: 0`;
  or what a Parquet file declares as its pandas index.
- An id: A name such as `id`, `PassengerId` or `order_no`, with whole numbers that are nearly all
  distinct, or with over 100 values. Distinct values alone are not enough, since years and prices
  have them too. `experiment=auto` keeps one whose values recur, unless those rows are mere copies.
  It also leaves out distinct texts with such a name, or with no word that tells them apart, such as
  `INV-0017`.
- Names, codes or free text: Not under `experiment=auto`: text with over 10 values and at least 90%
  as many values as filled cells; or text with many values, where the frequent ones fill under half
  of the cells.
- The label under another name: Its values pair off one to one with the classes, as `label_text`
  does beside `label`, or it holds paths that name them, such as `train/cat/017.jpg`, in 20 rows or
  more and with at most one slip in 200. It stays if the table has no other column.
- Constant, empty: One value, or none, in the training rows.
- Not numbers, text, dates or equally long lists: Such as images, structs or lists of words in a
  Parquet file.

Any other column that looks like a row number is kept, with a warning, since a year or a rank looks
the same.

# Dates and times

The reader takes stored timestamps, and text such as `2024-03-01T12:00Z`, `1.3.2024`, `3/1/24 9:05
PM`, `1 Mar 2024`, `Jan-18` (a month) or `12:30`. Numbers such as `20240301` or Unix times count
only under a name such as `date` or `created_at`. A spreadsheet's serial numbers stay numbers.

- `days`: Days since 1 January of the first year in training.
- `season_sin`, `season_cos`: The time of year, if the dates span over half a year.
- `day_of_month`, `weekday`, `weekend`: From 1; from 0 for Monday; 0 or 1.
- `hour`, `hour_sin`, `hour_cos`: The time of day, on the column's own clock.

Only those that vary are used. For `01/02/2024`, a day above 12 anywhere in the column shows the
order. With none, the job asks for `data.date_order`, or reads a column of few values as categories.
The model remembers the order.

Years of two digits lie in the hundred years around those of training. If those have two digits too,
they are taken as one unbroken run whose middle lies from 1940 to 2039, so `40` to `99` are 1940 to
1999. A run of over 90 years ends no later than this year.
"""
