defaults:
  - default

template: |
  Builds a sigmoid network from the geometry of each class (S-GAI), trains it and scores it.

    python -m sgai.train data=mnist protocol=frozen      one job
    python -m sgai.train experiment=no_gradient          an accurate network with no training
    python -m sgai.train -m tau=0.8,0.9,0.95             a sweep over every combination
    python -m sgai.train experiment=paper                the paper's comparison, as a sweep

  Data
    data=digits         digits (needs no download), mnist, fashion_mnist, cifar10,
                        or your own: table, arrays or folder
    data.path           a CSV, TSV, Parquet or xlsx table; an npz or npy file; or a folder of
                        images as CLASS/*, or as train/CLASS/* and test/CLASS/*
    data.test_path      your test set; without one, data.test_fraction=0.2 is held out
    data.label          the column or array of labels
    data.ignore         a table's columns to leave out, as in [id,date]; also data.categorical,
                        data.header (a row, or 0), data.decimal (point or comma), data.sheet
    data.size           the side, or [height,width], to which a folder's images are resized
    data_dir            where data sets are kept: SGAI_DATA_DIR, else your cache folder
    cifar10_folder      a copy of CIFAR-10 as image folders, which data=cifar10 then reads
    val_fraction=0.1    share of the training set held out for validation; 0 for none
    standardize=auto    true or false; auto standardises tables, and leaves pixels as they are

  Method
    tau=0.9             share of each class's variance that its directions keep, 0 < tau < 1;
                        it sets the width, at two gates for each direction
    rank=null           a fixed number of directions for each component, in place of tau
    rho=null            half-width of a slab, in standard deviations; null: the readout's own
    beta=null           sharpness of a gate; null: the readout's own
    lam=1               weight of the residual in the subspace classifier, 0 or more
    init=sgai           sgai, or a baseline at the same width: xavier, kaiming, pca or lsuv
    readout=mean        how the output layer starts: mean (of each class's own gates),
                        gaussian (class likelihoods) or ridge (least squares)
    components=1        with readout=ridge: clusters in each class, each with its own gates
    patches=0           with readout=ridge: groups of features, each adding 4 gates per class
    refits=0            with readout=ridge: rounds that stop penalising scores that overshoot
    experiment=none     no_gradient or no_gradient_wide: our best settings without training;
                        paper or ablation: whole sweeps

  Speed
    solver=auto         auto, svd, covariance or lanczos; all give the same ranks and scales
    cache_dir           where spectra and decoded images are kept: SGAI_CACHE_DIR, else your
                        cache folder
    cache_gb=2          the cache's size limit; 0 switches it off

  Training
    protocol=full       full, frozen (train the output layer only) or zero_epoch (no training)
    epochs=10
    batch_size=128
    seed=0              sets the validation split, the batch order and random weights
    optimizer=adam      adam, adamw or sgd, with optimizer.lr, optimizer.weight_decay and,
                        for sgd, optimizer.momentum
    trainer.accelerator=auto            auto, cpu, gpu, cuda or mps
    trainer.devices=1                   a count, or devices by number, as in [0,2]; several: DDP
    trainer.precision=32-true           32-true, 64-true, bf16-mixed or 16-mixed
    trainer.enable_progress_bar=true
    +trainer.KEY=VALUE                  another option of Lightning's Trainer

  Sweeps (with -m)
    hydra/launcher=parallel             jobs side by side, with hydra.launcher.n_jobs
    hydra/launcher=slurm                a job array, with hydra.launcher.partition,
                                        .gpus_per_node, .cpus_per_task, .mem_gb, .timeout_min

  Output
    hydra.sweep.dir=outputs/DATE_TIME   gets one folder for each job, with its result.json,
                                        model.safetensors, checkpoint and TensorBoard events;
                                        give an earlier one to go on with its jobs

  Then python -m sgai.predict applies a model, and python -m sgai.report sums up a sweep.
  --cfg job shows the config without running it, and --hydra-help shows Hydra's own flags.
