"""The lattice LSTM (Zhang and Yang, 2018), batched: all sequences, both directions and all word lengths step together.

A word's cell is made from the state at its first token, and joins the cell of its last through a gate of its own.
"""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..batches import Layout
from ..parts import Slot
from ..texts import Texts
from ..tokens import Tokens
from .base import Layer
from .bilstm import mirror
from .idcnn import shifted
from .word_list import WordList, WordListConfig

_WORD_GAIN = 10  # brings word embeddings to the scale of the encoder's output


class Config(WordListConfig):
    kind: str = "lattice"
    state: int = Field(default=100, ge=1)  # of each direction
    longest: int = Field(default=5, ge=2, le=16)  # tokens in a word
    dropout: float = Field(default=0.2, ge=0, lt=1)

    def build(self, slot: Slot) -> Layer:
        return Lattice(self, slot)


def _weights(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(2, inputs, outputs).uniform_(-(inputs**-0.5), inputs**-0.5))


class Lattice(Layer):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(2 * config.state)
        self.config, self.words, self.dropout = config, WordList(config), nn.Dropout(config.dropout)
        state = config.state
        self.of_token = nn.Linear(slot.width, 2 * 4 * state)  # for each direction: input, output, cell, link
        self.of_state = _weights(state, 6 * state)  # the next token's input, output, cell; a word's input, forget, cell
        self.of_word, self.word_bias = _weights(config.size, 3 * state), nn.Parameter(torch.zeros(2, 1, 3 * state))
        self.of_word_cell = _weights(state, state)

    def initialise(self) -> None:
        self.words.read_vectors()

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        return {"lattice": self.words.matches(texts, tokens, self.config.longest)}

    def forward(self, hidden: Tensor, layout: Layout, features: dict[str, Tensor]) -> Tensor:
        reverse, reach = mirror(layout), torch.arange(1, self.config.longest, device=hidden.device)
        opening = self.words.thinned(features["lattice"]) * (reach <= layout.remaining[:, None])  # [tokens, lengths]
        closing = torch.cat([shifted(column, by) for by, column in enumerate(opening.split(1, 1), 1)], 1)

        def steps(ahead: Tensor, back: Tensor) -> Tensor:
            """Two of [tokens, ...] to [longest, 2, sequences, ...]."""
            return layout.pad(torch.stack([ahead, back.index_select(0, reverse)], 1)).movedim(0, 2).contiguous()

        words, tokens = steps(closing, opening), steps(*self.of_token(hidden).chunk(2, 1))
        embeddings = self.dropout(_WORD_GAIN * self.words(words))
        with torch.autocast(hidden.device.type, enabled=False):  # rounding would add up along the steps
            states = self._run(tokens.float(), embeddings.float(), (words > 0).float()[..., None])
        ahead, back = layout.unpad(states.movedim(2, 0)).unbind(1)
        return self.dropout(torch.cat([ahead, back.index_select(0, reverse)], 1).to(hidden.dtype))

    def _run(self, tokens: Tensor, words: Tensor, matched: Tensor) -> Tensor:
        """[steps, 2, sequences, state]. `words` and `matched` have a row for each length of word that ends there."""
        of_state, of_word, bias, of_word_cell = (
            each.float() for each in (self.of_state, self.of_word, self.word_bias, self.of_word_cell)
        )
        sequences, lengths, size = *words.shape[2:4], self.config.state
        cell, onward = tokens.new_zeros(2, sequences, size), tokens.new_zeros(2, sequences, 3 * size)
        cells, openings = [cell] * lengths, [onward] * lengths  # of the latest steps, the latest first
        states = []
        for token, word, match, any_match in zip(tokens, words, matched, matched.amax(3) > 0, strict=True):
            own, link = token.split([3 * size, size], -1)
            gate, output, fresh = (own + onward).chunk(3, -1)
            gate, fresh = gate.sigmoid(), fresh.tanh()
            word = torch.baddbmm(bias, word.flatten(1, 2), of_word).unflatten(1, (sequences, lengths))
            word_gate, word_forget, word_fresh = (word + torch.stack(openings, 2)).chunk(3, -1)
            word_cell = word_forget.sigmoid() * torch.stack(cells, 2) + word_gate.sigmoid() * word_fresh.tanh()
            linked = torch.bmm(word_cell.flatten(1, 2), of_word_cell).view_as(word_cell) + link[:, :, None]
            shares, share = linked.sigmoid().exp() * match, gate.exp()  # [2, sequences, (lengths,) state]
            joined = ((shares * word_cell).sum(2) + share * fresh) / (shares.sum(2) + share)
            cell = torch.where(any_match, joined, torch.lerp(cell, fresh, gate))
            states.append(output.sigmoid() * cell.tanh())
            onward, opening = torch.bmm(states[-1], of_state).chunk(2, -1)
            cells, openings = [cell, *cells[:-1]], [opening, *openings[:-1]]
        return torch.stack(states)
