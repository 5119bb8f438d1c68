"""Tiny backbones with random weights, saved as the hub's are, and texts for them."""

import numpy as np
import torch

TOPICS = {
    "cards": ["card", "pin", "chip", "wallet"],
    "no": ["never", "nope", "stop", "wrong"],
    "007": ["spy", "agent", "secret", "martini"],
    "<b>=sum</b>": ["add", "total", "plus", "more"],
}
FILLERS = ["the", "my", "is", "a"]
STRANGERS = ["zebra", "quartz", "fjord", "oboe"]


def save_image_backbone(folder, seed=0):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(seed)
    model = timm.create_model("test_resnet")
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    save_for_hf(model, folder, safe_serialization=True)
    return folder


def save_text_backbone(folder, seed=0):
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizer

    words = [word for topic in TOPICS.values() for word in topic] + FILLERS + STRANGERS
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(plain := folder.with_name(f"{folder.name}-bert"))
    BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained(plain)
    SentenceTransformer(str(plain), device="cpu").save(str(folder), create_model_card=False)
    return folder


def sentences(names, count, seed=0):
    """Rows of a text and its class."""
    random = np.random.default_rng(seed)
    return [
        [" ".join([*random.choice(TOPICS[name], 5), *random.choice(FILLERS, 2)]), name]
        for name in names
        for _ in range(count)
    ]
