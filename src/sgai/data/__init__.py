"""Data sets: readers as plain functions, and one DataModule over what they return.

# Built-in data sets

Pixels are scaled to 0..1 and flattened channel by channel.

- `digits`: Alpaydin and Kaynak's, as shipped with scikit-learn. A fixed 20% of each class is the
  test set.
- `mnist`: LeCun, Cortes and Burges's, in `MNIST/raw/` under `data_dir`.
- `fashion_mnist`: Xiao, Rasul and Vollgraf's, in `FashionMNIST/raw/`.
- `cifar10`: Krizhevsky's, as `cifar-10-python.tar.gz` or `cifar-10-batches-py/`.
  `cifar10_folder=PATH` reads a copy in image folders instead.

# Offline use

`data_dir` has torchvision's layout, so an existing torchvision root works as it is. Files that are
there are used with no network; the four IDX files of MNIST and Fashion-MNIST may be plain or `.gz`.
Missing files are downloaded, and if that fails the error says which files to put where.

CIFAR-10's files are pickles, so they are opened only if they match the official checksums. That
reader is tested on small files of the same format.

# The test set

The test set is `data.test_path`, or the one inside your folder, archive or arrays. With neither,
the job holds out `data.test_fraction` (0.2) of each class and logs that. The split has a fixed
seed, so jobs of any `seed` are scored on the same rows. Rows are drawn at random, unless you name a
group or a time. Under a time, a class that only the latest rows have is fitted and not tested. At
`data.test_fraction=0` there is no test set. The job is then scored on its validation rows, or with
none by cross-validation, which needs `protocol=zero_epoch`.

A test table or `test/` folder in `data.path` that has no labels, as on Kaggle, is left for
`sgai.predict`, with a note. So is a table whose labels are all placeholders, or one dummy value in
20 rows or more. The training data is then split.

# Labels

- Labels that differ only in case, spaces or a final dot, as `>50K.` and `>50K` do, are one class,
  with a note. In short codes such as `A` and `a`, or `AaBb` and `aaBB`, the case counts.
- A row with a placeholder for its label is left out, with a warning, and `sgai.predict` does not
  score it. Placeholders are `?`, `N/A`, `NaN`, `null` and `unlabelled`; `NA`, unless the classes
  are codes of two letters; and -1, -100 or -9, -99 and so on beside words or beside classes 0, 1,
  2, …. In -1, 0, 1 all three are classes.
- To take a table's labels exactly as written, add their column to `data.categorical`.

# Quantities as targets

Numbers are plainly a quantity if most are fractions that occur once. So are over 20 distinct ones
with any fraction among them, or with two that occur once, unless they count up from 0 or 1 as class
numbers do. Under `experiment=auto` they make the job a regression, and any other job refuses them.
Other numbers are classes unless you set `task=regression`.

A quantity is read as any column of numbers is, with either decimal mark, thousands separators, or
one unit such as `$`, and `(1,200)` is negative. A row with a gap there is left out, with a warning.
Other text is unreadable. -1 and -99 are values.

# Arrays

`data=arrays` reads an npz file, a folder of npy files, or one npy file with its labels beside it.

- The features, of shape (rows, …), have one of these names, in any case, alone or as in `X_train`:
  `X`, `features`, `data`, `images`, `inputs`.
- Labels: integers, strings or one-hot rows: `y`, `labels`, `label`, `target`, `targets`; or
  `data.label`: a name in place of these, or an npy file.

`np.savez(file, X, y)` works too. uint8 arrays shaped like grey or RGB images are read as pixels.
Arrays of Python objects are refused, since they are pickles, and so are NaN and infinity. A feature
far from 0 loses an offset, as a column does.

An npy file is read where it lies, and may be larger than memory.

# Image folders

`data=folder` reads `CLASS/*`, or `train/CLASS/*` beside `test/CLASS/*`. Names such as
`training_set` work too, and so does Kaggle's `train/train/`. If there is no labelled `test/`,
`val/` is the test set. Each class is named after its folder, which may have subfolders. A zip or
tar archive is unpacked in `$TMPDIR` each time that it is read.

Images may be BMP, GIF, JPEG, PGM, PNG, PPM, TIFF or WebP. They are rotated upright by their EXIF
tag, made white where transparent, and read as grey if all are grey, otherwise as RGB. A GIF or
other palette image is grey if all the colours that it uses are. Grey images of 16 bits, and such
PNG and TIFF files in colour, are scaled by the depth that the data set fills, such as 10 or 12
bits; a narrow band is stretched. The model keeps that range, and clips beyond it with a warning.
Hidden and system files are skipped, as are folders with no images, and other files are counted in a
warning. A side may have 1,000,000 pixels.

All images are resized to `data.size`: one side length, or `[height,width]`. The default is their
median size, scaled down to at most 64 pixels on the longer side. If most images share one size of
up to 128 pixels, that size is kept.

# Your own DataModule

Each `+data.KEY` is an argument of the class, and may have a `_target_` of its own. A batch must be
`(features, labels)`: samples of one shape, and one integer from 0 for each. The job calls
`prepare_data`, `setup` and the batch transfer hooks, and reads each loader into memory. It then
makes its own batches of `batch_size` rows.

- With `val_dataloader` and `test_dataloader`, both sets are yours.
- With only `val_dataloader`, half of its rows become the test set.
- With only `test_dataloader`, `val_fraction` of the training rows become the validation set.
- With neither, a fifth of the training rows is tested on, and `val_fraction` of the rest validates.

If the training loader augments or samples its rows, the geometry sees one pass, and each epoch
reads a new one. Where rows are held out of that loader, all epochs use the first pass, and the job
warns about it.

The loaders run under a fixed seed, so every job gets the same rows, even from `random_split`. Seed
any generator of your own, or a job cannot recognise its data when it resumes.

# Unreadable rows and images

A job stops at the first of these, and names the row and column, or the file:

- a row with too few or too many cells, or a misplaced quote;
- text among numbers, an impossible date, a list of another length, or a value beyond ±1e30;
- an empty label;
- an image that is damaged, or too large.

With `data.skip_unreadable=true`, it leaves them out before it splits the data. One warning counts
them and shows the first. `sgai.predict` has the same key, as `skip_unreadable`.

# What cannot be fitted

A job stops with an error that names the class or column if there is only one class, if a class
occurs only in the test set, if no column can serve, or if the target is a number or looks like ids.
Whole numbers that all recur, such as ages, cannot be distinguished from classes, and at most get a
warning. Constant features, fewer rows than features, classes of one row and imbalanced classes are
allowed.

The limits are 100,000,000 rows, 200,000 features, 5,000 classes, 150,000,000 pixels in an image,
10,000,000 characters in a line, and 131,072 in a cell of a CSV. A file is refused if it exceeds
one, or if its decoded rows have no room. Parquet files and arrays state their size, so they are
refused before reading; other files as soon as too much is read.

# Scale

The SVD depends on the features' scales. `standardize=true` gives each feature mean 0 and variance 1
on the training rows. `auto` standardises tables and leaves pixels alone. It standardises arrays
when the largest feature range is over ten times the lower quartile of the ranges, and otherwise
enlarges the few features in much smaller units. The step is folded into the saved network's first
layer, which therefore takes unstandardised features.

# Data larger than memory

A job reads its rows by index from one store, a chunk at a time: for the geometry, the readouts,
training and scoring. Splits are lists of indices.

- An npy file: The file itself, memory-mapped. Do not change it while a job runs.
- Parquet, images, npz, and npy in Fortran order or a foreign byte order: Decoded once for each
  command. Above 256 MB that goes to a nameless file in `$TMPDIR`, which must be a disk with room: 4
  bytes for a value, or 1 for an 8-bit pixel.
- CSV and xlsx: The same, but their cells must fit in memory while they are read.
- Built-in data sets, `data=custom`, and the loader that you give `SlabMLP`: Main memory.

The ridge readout and scoring go through the store in order. So does the covariance solver, once for
each 256 MB of class statistics. Lanczos and the SVD read class by class, and training draws its
batches at random, so those are slow once the store exceeds the memory that the system has for
caching files.

# Memory

Memory follows the network and the class statistics. Each row adds only its label and its indices,
70 to 200 bytes, and an image its path.

- A class's rows, for Lanczos or the SVD: Up to 128 MB or 32 d² bytes, whichever is more, for d
  features.
- The ridge readout's equations: H×H for H units, or n×n if there are fewer rows than units.
- The data on a GPU: In up to half of its free memory. Otherwise it is sent a batch at a time.
- Hidden activations under `protocol=frozen`: In up to half of the free memory, and without CUDA up
  to 1 GB. Otherwise they are computed for each batch.
- Hidden activations for `refits`: In up to half of the free memory, and up to 1 GB or 24 H² bytes.
  Otherwise they are computed for each refit.

A decomposition or network that cannot fit is refused before it starts, with the memory that it
would need. With thousands of classes the output layer is the largest part: set `rank` or `width`.
Container and SLURM limits (cgroups) count.
"""
