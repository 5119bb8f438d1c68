"""Ordinary training scripts, as their authors would leave them. one_line.py runs them."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd
import torch
from measuring import data_dir, read
from torch import Tensor, nn, optim
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

from sgai.methods.layerwise.architectures import make_network
from sgai.methods.table import checked_model

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SCORED_ROWS = 2000


class Data(NamedTuple):
    train: Any
    val: Any  # from the training files. sgai's settings were chosen on it
    test: Any
    collate: Any = None

    def loader(self, split: str, batch_size: int) -> DataLoader[Any]:
        rows = getattr(self, split)
        return DataLoader(rows, batch_size, shuffle=split == "train", collate_fn=self.collate)


class Script(NamedTuple):
    title: str
    data: Callable[[], Data]
    model: Callable[[], nn.Module]
    optimizer: Callable[[Iterator[nn.Parameter]], optim.Optimizer]
    epochs: int
    batch_size: int
    schedule: Callable[[float], float] = lambda progress: 1.0  # the rate's factor
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy


def parts(rows: Dataset[Any], *sizes: int) -> list[Any]:
    rest = len(rows) - sum(sizes)  # type: ignore[arg-type]
    return random_split(rows, [*sizes, rest], torch.Generator().manual_seed(1))[:-1]


@cache
def images(name: str, n_rows: int) -> Data:
    dataset = read(name)
    train, test = (r.features.view(-1, *dataset.input_shape) for r in (dataset.train, dataset.test))
    deviation, mean = torch.std_mean(train[::10], (0, 2, 3), keepdim=True)
    known = TensorDataset((train - mean) / deviation, dataset.train.labels)
    unseen = TensorDataset((test - mean) / deviation, dataset.test.labels)
    return Data(*parts(known, n_rows, SCORED_ROWS), *parts(unseen, SCORED_ROWS))


@cache
def houses() -> Data:
    folder = data_dir() / "regression" / "california_housing"
    train, test = (pd.read_csv(folder / f"{split}.csv").dropna() for split in ("train", "test"))
    known, unseen = (
        TensorDataset(*torch.tensor(((t - train.mean()) / train.std()).values).float().split(8, 1))
        for t in (train, test)
    )
    return Data(*parts(known, len(known) - SCORED_ROWS, SCORED_ROWS), unseen)


@cache
def groceries() -> Data:
    from torchvision import datasets, transforms

    steps = [transforms.Resize(96), transforms.CenterCrop(96), transforms.ToTensor()]
    steps.append(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    folder = data_dir() / "photos" / "grocery"
    known, unseen = (
        list(datasets.ImageFolder(folder / split, transforms.Compose(steps)))
        for split in ("train", "test")
    )
    return Data(*parts(known, len(known) - 300, 300), unseen)


@cache
def banking() -> Data:
    """10 rows of each class, cut at 24 tokens and padded batch by batch."""
    from transformers import AutoTokenizer, DataCollatorWithPadding

    folder, tokenizer = data_dir() / "text" / "banking77", AutoTokenizer.from_pretrained(MINILM)
    known, unseen = (
        pd.read_csv(folder / f"{split}.csv").sample(frac=1, random_state=1)
        for split in ("train", "test")
    )
    classes, train = sorted(set(known.target)), known.groupby("target").head(10)

    def rows(table: pd.DataFrame) -> list[dict[str, Any]]:
        pairs = zip(table.text, table.target, strict=True)
        encode = partial(tokenizer, truncation=True, max_length=24)
        found = [{**encode(text), "labels": classes.index(name)} for text, name in pairs]
        return found if table is train else sorted(found, key=lambda row: len(row["input_ids"]))

    val = known.drop(train.index)[:1000]
    return Data(rows(train), rows(val), rows(unseen[:1000]), DataCollatorWithPadding(tokenizer))


def mnist_example() -> nn.Module:
    """The architecture of pytorch/examples."""
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(128, 10), nn.LogSoftmax(1)),
    )


def cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for channels, width in ((3, 32), (32, 64), (64, 64)):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 10))


def small_resnet() -> nn.Module:
    architecture = checked_model({"name": "resnet", "widths": [16, 32, 64]})
    return make_network(architecture, (3, 32, 32), 10, None)


def small_vit() -> nn.Module:
    from timm.models import VisionTransformer

    return VisionTransformer(28, 7, 1, 10, embed_dim=64, depth=3, num_heads=4, mlp_ratio=2)


def regression_mlp() -> nn.Module:
    hidden = nn.Linear(8, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(64, 1))


def resnet18() -> nn.Module:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=81)


def minilm() -> nn.Module:
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=77)


def minilm_with_lora() -> nn.Module:
    from peft import LoraConfig, get_peft_model

    return get_peft_model(minilm(), LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))


def sgd(rate: float, decay: float = 0.0) -> Any:
    return partial(optim.SGD, lr=rate, momentum=0.9, weight_decay=decay)


def adamw(rate: float) -> Any:
    return partial(optim.AdamW, lr=rate, fused=True)


def falling(progress: float) -> float:
    return 1 - progress


CIFAR = partial(images, "cifar10", 10_000)
SCRIPTS = {
    "mnist": Script(
        "PyTorch's MNIST example, Adadelta",
        partial(images, "mnist", 10_000),
        mnist_example,
        optim.Adadelta,
        epochs=3,
        batch_size=64,
        schedule=lambda progress: 0.7 ** int(3 * progress),
        loss=F.nll_loss,
    ),
    "cnn_slow": Script("CNN, SGD at 0.01", CIFAR, cnn, sgd(0.01), 4, 64),
    "cnn_fast": Script("CNN, SGD at 0.05", CIFAR, cnn, sgd(0.05), 4, 64),
    "resnet": Script("ResNet, SGD at 0.1", CIFAR, small_resnet, sgd(0.1, 5e-4), 4, 128, falling),
    "vit": Script(
        "ViT, AdamW", partial(images, "fashion_mnist", 10_000), small_vit, adamw(1e-3), 5, 128
    ),
    "regression": Script(
        "Regression MLP, Adam", houses, regression_mlp, optim.Adam, 20, 64, loss=F.mse_loss
    ),
    "resnet18": Script("Pretrained resnet18", groceries, resnet18, adamw(1e-3), 3, 32, falling),
    "minilm": Script("MiniLM", banking, minilm, adamw(2e-4), 3, 16, falling),
    "lora": Script("MiniLM with LoRA", banking, minilm_with_lora, adamw(2e-3), 3, 16, falling),
}
