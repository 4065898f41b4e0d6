"""ChineseBERT's pinyin embedding (Sun et al., 2021): a convolution over the letters and tone of each character."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..parts import Slot
from ..texts import Texts
from ..tokens import Tokens
from .base import Layer, LayerConfig

HAN = range(0x4E00, 0xA000)

_LETTERS = " abcdefghijklmnopqrstuvwxyz12345"  # the first pads
_LONGEST, _SYLLABLES = 8, 2048


def han_rows(texts: Texts, tokens: Tokens) -> np.ndarray:
    """[tokens] 1 + each token's place in `HAN`, or 0. It is read from the text, so an unknown token has one too."""
    points = texts.points[tokens.starts].astype(np.int64)
    return np.where((points >= HAN.start) & (points < HAN.stop), points - HAN.start + 1, 0)


class Config(LayerConfig):
    kind: str = "pinyin"
    size: int = Field(default=64, ge=1)

    def build(self, slot: Slot) -> Layer:
        return Pinyin(self, slot)


class Pinyin(Layer):
    """A character with several readings has its commonest."""

    syllables: Tensor
    spellings: Tensor

    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(slot.width)
        self.register_buffer("syllables", torch.zeros(1 + len(HAN), dtype=torch.int32))  # 0 for no reading
        self.register_buffer("spellings", torch.zeros(_SYLLABLES, _LONGEST, dtype=torch.int32))
        self.letters = nn.Embedding(len(_LETTERS), config.size)
        nn.init.normal_(self.letters.weight, std=0.02)
        self.convolution = nn.Linear(2 * config.size, config.size, bias=False)  # of width 2
        self.fuse = nn.Linear(config.size, slot.embedding_width, bias=False)

    def initialise(self) -> None:
        from pypinyin.contrib.tone_convert import to_tone3
        from pypinyin.pinyin_dict import pinyin_dict

        readings = [pinyin_dict.get(point, "").partition(",")[0] for point in HAN]
        numbers = {reading: number for number, reading in enumerate(dict.fromkeys(["", *readings]))}
        self.syllables[1:] = torch.tensor([numbers[reading] for reading in readings])
        for reading, number in numbers.items():
            spelling = to_tone3(reading, neutral_tone_with_five=True) if reading else ""
            letters = [_LETTERS.index(each) for each in spelling if each in _LETTERS]
            self.spellings[number, : len(letters)] = torch.tensor(letters)

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        return {"han": han_rows(texts, tokens)}

    def embed(self, features: dict[str, Tensor]) -> Tensor:
        letters = self.letters(self.spellings)  # [syllables, letters, size]
        sounds = self.convolution(torch.cat([letters[:, :-1], letters[:, 1:]], 2)).amax(1)
        return self.fuse(sounds.index_select(0, self.syllables[features["han"]]))
