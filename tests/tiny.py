"""Invented documents, a tiny encoder, and a plain training loop without Ray."""

import random
import string

import numpy as np
from spanmill.models.documents import Document, Entity

BRANDS = ["岚屿", "薇茉拉", "云栖", "澜川", "velmora"]
GOODS = ["保温杯", "洗发水", "台灯", "妆前乳", "数据线"]
FILLERS = ["新款", "包邮", "正品", "家用", "限定款", " ", "，"]
OTHERS = "苏菲娜控油隔离的音乐和电影周杰伦张学友、。原告被闻砚秋柏景与于年月日请找出文中品牌类产名词语是个字人"


def labelled(text, *entities, id="0"):
    """A document from (type, mention, ...) tuples; several mentions make one discontinuous entity."""
    made = []
    for kind, *mentions in entities:
        spans, at = [], 0
        for mention in mentions:
            start = text.index(mention, at)
            spans.append((start, at := start + len(mention)))
        made.append(Entity(kind, tuple(spans)))
    return Document(id, text, tuple(made))


def documents(count, seed=0):
    """Titles with one `brand` and one `goods` each."""
    rng, made = random.Random(seed), []
    for index in range(count):
        brand, goods = rng.choice(BRANDS), rng.choice(GOODS)
        before, between, after = ("".join(rng.choices(FILLERS, k=rng.randint(0, 2))) for _ in range(3))
        made.append(
            labelled(before + brand + between + goods + after, ("brand", brand), ("goods", goods), id=str(index))
        )
    return made


def write_encoder(folder, width=64, layers=2, extra=""):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    characters = sorted(set("".join(BRANDS + GOODS + FILLERS) + OTHERS + extra + string.punctuation) - {" "})
    joining = list(string.ascii_lowercase + string.digits)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *joining, *(f"##{each}" for each in joining)]
    pieces = list(dict.fromkeys([*pieces, "vel", "##mora", "500", "ml", "##ml", "500ml"]))
    BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, do_lower_case=False).save_pretrained(
        folder
    )
    torch.manual_seed(0)
    shape = {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "intermediate_size": 2 * width,
    }
    quiet = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    BertModel(BertConfig(vocab_size=len(pieces), **shape, **quiet)).save_pretrained(folder)
    return str(folder)


def new_model(paradigm, train, folder, **overrides):
    """An untrained model. Paradigms with a pretrained encoder get the one in `folder`."""
    from spanmill.models.building import build, read_recipe
    from spanmill.models.presets import PRESETS, preset

    if PRESETS[paradigm]["encoder"]["kind"] == "transformer":
        overrides = {"encoder": folder} | overrides
    return build(read_recipe(preset(paradigm, **overrides)), train)


def fit(model, train, steps=100, rate=3e-3, batch=16):
    import torch

    examples, rng = model.examples(train), np.random.default_rng(0)
    optimiser = torch.optim.AdamW(model.network.parameters(), rate, fused=True)
    model.network.train()
    for _ in range(steps):
        model.network(*examples.batch(rng.permutation(len(examples))[:batch], model.device)).backward()
        torch.nn.utils.clip_grad_norm_(model.network.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    model.network.eval()
    return model


def found(model, docs):
    """Each document's predicted entities, as a set."""
    return [set(entities) for entities in model.entities([document.text for document in docs])]
