"""ChineseBERT's glyph embedding (Sun et al., 2021): a projection of each character's bitmap, drawn once from a font."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ..errors import InputError
from ..parts import Slot
from ..texts import Texts
from ..tokens import Tokens
from .base import Layer, LayerConfig
from .pinyin import HAN, han_rows

# Pillow looks for a bare file name among the system's fonts.
_USUAL_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "NotoSerifCJK-Regular.ttc",
    "wqy-zenhei.ttc",
    "wqy-microhei.ttc",
    "Hiragino Sans GB.ttc",
    "msyh.ttc",
)


class Config(LayerConfig):
    kind: str = "glyph"
    font: str | None = None  # a font file with Chinese characters; by default a usual one of the system's
    pixels: int = Field(default=16, ge=8, le=48)  # along each side
    size: int = Field(default=64, ge=1)

    def build(self, slot: Slot) -> Layer:
        return Glyph(self, slot)


class Glyph(Layer):
    bitmaps: Tensor

    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(slot.width)
        self.config = config
        self.register_buffer("bitmaps", torch.zeros(1 + len(HAN), config.pixels**2, dtype=torch.uint8))
        self.project = nn.Linear(config.pixels**2, config.size, bias=False)
        self.fuse = nn.Linear(config.size, slot.embedding_width, bias=False)

    def initialise(self) -> None:
        font, side = _open(self.config.font, self.config.pixels), self.config.pixels
        characters = ["\U0010ffff", *map(chr, HAN)]  # no font has the first, which shows how it draws what it lacks
        bitmaps = np.zeros((len(characters), side * side), np.uint8)
        for row, character in enumerate(characters):
            image = Image.new("L", (side, side))
            ImageDraw.Draw(image).text((side / 2, side / 2), character, 255, font, "mm")
            bitmaps[row] = np.frombuffer(image.tobytes(), np.uint8)
        bitmaps[(bitmaps == bitmaps[0]).all(1)] = 0
        if not bitmaps.any():
            raise InputError(f"{font.path}: has no Chinese characters; set the glyph layer's `font` to one that has")
        self.bitmaps.copy_(torch.from_numpy(bitmaps))

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        return {"han": han_rows(texts, tokens)}

    def embed(self, features: dict[str, Tensor]) -> Tensor:
        ink = self.bitmaps[features["han"]].float()  # [tokens, pixels * pixels]
        ink = 0.02 * functional.layer_norm(ink, ink.shape[1:])  # small beside the embeddings that it joins
        return self.fuse(self.project(ink.to(self.project.weight.dtype)))


def _open(path: str | None, pixels: int) -> ImageFont.FreeTypeFont:
    for name in [str(Path(path).expanduser())] if path else _USUAL_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, pixels, layout_engine=ImageFont.Layout.BASIC)
    problem = f"{path}: not a font file" if path else "no Chinese font is installed"
    raise InputError(f"{problem}; set the glyph layer's `font` to a .ttf, .otf or .ttc file with Chinese characters")
