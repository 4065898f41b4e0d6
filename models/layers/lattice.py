"""The lattice LSTM (Zhang and Yang, 2018), batched: all sequences and both directions step together.

A word's cell is made from the state at its first token, and joins the cell of its last through a gate of its own.
"""

from typing import NamedTuple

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
from .word_list import WordList, WordListConfig

_WORD_GAIN = 10  # brings word embeddings to the scale of the encoder's output


class Config(WordListConfig):
    kind: str = "lattice"
    state: int = Field(default=100, ge=1)  # of each direction
    longest: int = Field(default=5, ge=2, le=16)  # tokens in a word
    dropout: float = Field(default=0.2, ge=0, lt=1)

    def build(self, slot: Slot) -> Layer:
        return Lattice(self, slot)


class _Words(NamedTuple):
    """Each word of a batch, once in each direction, in the order of the steps at which they begin."""

    gates: Tensor  # [words, 3 * state] what their embeddings give
    rows: Tensor  # direction * sequences + sequence
    firsts: Tensor  # steps
    lasts: Tensor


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
        reverse, (ahead, back) = mirror(layout), self.of_token(hidden).chunk(2, 1)
        tokens = layout.pad(torch.stack([ahead, back.index_select(0, reverse)], 1)).movedim(0, 2)
        with torch.autocast(hidden.device.type, enabled=False):  # rounding would add up along the steps
            tokens = tokens.to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 2)
            states = self._run(tokens, self._found(features["lattice"], layout))
        ahead, back = layout.unpad(states.unflatten(1, (2, -1)).movedim(2, 0)).unbind(1)
        return self.dropout(torch.cat([ahead, back.index_select(0, reverse)], 1).to(hidden.dtype))

    def _found(self, matches: Tensor, layout: Layout) -> _Words:
        matches = self.words.within(matches, layout)  # [tokens, lengths]
        token, length = matches.nonzero().unbind(1)
        embeddings = self.dropout(_WORD_GAIN * self.words(matches[token, length]).float().expand(2, -1, -1))
        gates = torch.baddbmm(self.word_bias.float(), embeddings, self.of_word.float()).flatten(0, 1)
        firsts, order = torch.cat([layout.position[token], layout.remaining[token] - length - 1]).sort(stable=True)
        rows = torch.cat([layout.sequence[token], layout.sequence[token] + len(layout)])
        return _Words(gates[order], rows[order], firsts, firsts + 1 + length.tile(2)[order])

    def _run(self, tokens: Tensor, words: _Words) -> Tensor:
        """[steps, 2 * sequences, state]"""
        size, (steps, rows, _) = self.config.state, tokens.shape
        to_token, to_word = self.of_state.float().chunk(2, 2)
        to_link, links = self.of_word_cell.float(), tokens[words.lasts, words.rows, 3 * size :]
        counts, backward = torch.bincount(words.firsts + 1, minlength=steps).tolist(), words.rows[:, None] >= rows // 2
        begun = zip(*(each.split(counts) for each in (words.gates, words.rows, backward, links)), strict=True)
        ending = words.lasts.argsort(stable=True).split(torch.bincount(words.lasts, minlength=steps).tolist())

        def product(inputs: Tensor, weights: Tensor, back: Tensor) -> Tensor:
            return (inputs @ weights[1]).where(back, inputs @ weights[0])

        state = cell = tokens.new_zeros(rows, size)
        states, open_words, closed = [], list[Tensor](), 0  # of the latest steps, and how many words came before
        for token, (gates, row, back, link), ended in zip(tokens, begun, ending, strict=True):
            gates = gates + product(state.index_select(0, row), to_word, back)
            word_gate, forget = gates[:, : 2 * size].sigmoid().chunk(2, 1)
            word_cell = forget * cell.index_select(0, row) + word_gate * gates[:, 2 * size :].tanh()
            share = (product(word_cell, to_link, back) + link).sigmoid().exp()
            open_words.append(torch.cat([share * word_cell, share], 1))
            if len(open_words) == self.config.longest:
                closed += len(open_words.pop(0))
            arriving = torch.cat(open_words).index_select(0, ended - closed)
            cells, shares = cell.new_zeros(rows, 2 * size).index_add_(0, words.rows[ended], arriving).chunk(2, 1)

            own = token[:, : 3 * size] + torch.bmm(state.view(2, -1, size), to_token).flatten(0, 1)
            (gate, output), fresh = own[:, : 2 * size].sigmoid().chunk(2, 1), own[:, 2 * size :].contiguous().tanh()
            share = gate.exp()
            joined = torch.addcmul(cells, share, fresh) / (shares + share)
            cell = torch.where(shares[:, :1] > 0, joined, torch.lerp(cell, fresh, gate))
            states.append(state := output * cell.tanh())
        return torch.stack(states)
