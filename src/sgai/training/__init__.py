"""SlabMLP, and what Lightning needs to train it.

# Diagnostics in TensorBoard

With `diagnostics=true`, TensorBoard gets these for each Linear or convolutional layer, by step: at
the start, after each epoch, and at each `val_every`. They are measured on 256 training rows, for
the network as it would be saved, and their time does not count as training. Without the key, none
of this runs. A tag ends in its layer's name within the exported network, as in `dead/2`.

- `preactivation_scale`, `activation_scale`: The root mean square of the layer's outputs, and of
  those after its activation function.
- `gradient_scale`: The root mean square of the loss's gradient for its weights.
- `saturated`: For sigmoid and tanh: the share of outputs whose slope is under a tenth of the
  greatest.
- `dead`: For ReLU and its kin: the share of units that are positive on no row.
- `effective_rank`: Of the centred activations: the exponential of their singular values' entropy
  (Roy and Vetterli).
- `distance_moved`: ‖W − W₀‖ / ‖W₀‖.
- `linear_regions`: For an MLP of ReLU or LeakyReLU units: the exact regions on a plane through
  three training rows, up to 200,000. Images has their picture, before and after training.

# SlabMLP with your own Trainer

A LightningModule for your own Trainer and data. It builds its layers in `setup`, from one pass over
the training loader, so a DataModule needs nothing but `train_dataloader()`. Batches are `(features,
labels)`, with labels 0, 1, …; images are flattened.

Its options are keyword-only and named as the keys: those of `SlabClassifier`, with `readout="mean"`
by default, and `lam`, `protocol`, `parametrization`, `optimizer` and `seed`. It logs `loss` and
`accuracy` under `train/`, `val/` and `test/`, and `test/subspace_accuracy` if it has built its own
geometry: a checkpoint holds none.

- The geometry sees what one pass over your loader gives, with its sampler and its augmentation. If
  your DataModule splits its rows in `setup`, seed that split, as `setup` may run more than once.
- With your loader, `protocol="frozen"` computes the hidden activations again for each batch.
- Under `protocol="zero_epoch"` no step is taken, so Lightning saves no checkpoint by itself.
- Before `setup` there are no layers. Use `load_from_checkpoint` rather than `load_state_dict`, and
  no callback that copies the model at the start, such as `WeightAveraging`.
- Under DDP, rank 0 reads your whole loader and builds the network for all ranks. Only a job shares
  that work.

- `Tuner.lr_find`: It sets `model.lr`, and leaves the start as it was.
- `Tuner.scale_batch_size`: Lightning needs a `val_dataloader` for it.
- `LightningCLI`: `--optimizer` and `--lr_scheduler` replace sgai's own, and with them the warm-up
  and the lower rate for SGD that `parametrization="scaled"` needs. Adagrad does not work, as it
  sizes its state before the layers exist.
- `torch.compile(model)`: It compiles once for each shape of batch.

# Mixed precision

`trainer.precision=bf16-mixed` or `16-mixed` affects training only: the geometry and the saved
network stay in float32. It pays only on hardware with 16-bit matrix instructions, and elsewhere is
much slower. The Gaussian and ridge readouts refuse it.

# Training deep models

`protocol=frozen` trains the head alone, and keeps BatchNorm's statistics. By default the learning
rate warms up and then decays. Under `protocol=full` the ridge readout starts at 0.3 of its
calibrated gain, and with SGD lower still, so the loss of epoch 0 is higher than under `zero_epoch`,
at the same accuracy.

`augment=flip` mirrors half of the training images in each epoch. `crop` shifts each by up to an
eighth of its side, repeating the edge, and `flip_crop` does both. The start, validation and test
rows are never augmented. Do not mirror digits or text.
"""
