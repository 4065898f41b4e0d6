"""Peak GPU memory and time of a training step for each span head: 16 windows of 512 tokens, a random bert-base.

    python benchmarks/head_memory.py ENCODER

ENCODER, a hub name or folder, gives the architecture and the tokenizer. Steps use plain autograd: fp32 weights, bf16
autocast and AdamW. The last column is the time that the head alone takes to decode, in fp16.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from spanmill.models.building import read_recipe
from spanmill.models.corpus import Corpus
from spanmill.models.documents import Document, Entity
from spanmill.models.examples import Examples
from spanmill.models.network import Network
from spanmill.models.presets import preset

PARADIGMS = [
    *("crf", "global-pointer", "efficient-global-pointer", "additive", "biaffine", "boundary-smoothing", "span"),
    "w2ner",
]
WINDOW, WIDEST = 510, 36  # tokens; the entities make a band 40 wide, as those of theft cases do


def invented(count: int, types: int) -> list[Document]:
    """Texts of one window each, with an entity in every 40 characters."""
    random, starts = np.random.default_rng(0), range(0, WINDOW - WIDEST, 40)
    kinds = iter(np.resize(np.arange(types), count * len(starts)))
    return [
        Document(
            str(index),
            "".join(random.choice(list("原告被于年月日在市区的人"), WINDOW)),
            tuple(Entity(str(next(kinds)), ((at, at + int(random.integers(1, WIDEST))),)) for at in starts),
        )
        for index in range(count)
    ]


def seconds(work: Callable[[], object], device: torch.device, repeats: int) -> float:
    """The mean, after two runs to warm up."""
    times = []
    for count in (2, repeats):
        for _ in range(count):
            work()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter())
    return (times[1] - times[0]) / repeats


def measure(network: Network, examples: Examples, batch: int, device: torch.device) -> str:
    optimiser = torch.optim.AdamW(network.to(device).train().parameters(), 1e-6, fused=True)

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16):
            loss = network(*examples.batch(np.arange(batch), device))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    stepping = seconds(step, device, 5)
    peak = f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if device.type == "cuda" else "-"
    with torch.no_grad(), torch.autocast(device.type, torch.float16 if device.type == "cuda" else torch.bfloat16):
        encoded = network.eval().encode(examples.batch(np.arange(len(examples)), device)[0])
        decoding = seconds(lambda: network.head.decode(encoded), device, 5) / encoded.layout.tokens
    return f"{peak} | {stepping * 1e3:.0f} | {decoding * 1e9:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoder")
    parser.add_argument("--paradigms", nargs="+", default=PARADIGMS)
    parser.add_argument("--types", nargs="+", type=int, default=[10, 50])
    parser.add_argument("--batch", type=int, default=16)
    arguments = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    config, tokenizer = read_recipe(preset("crf", encoder=arguments.encoder)).encoder.prepared([])
    encoder = config.build()
    print("| Paradigm | Types | Peak GB | ms a step | Decoding, ns a token |\n|---|---:|---:|---:|---:|")
    for types in arguments.types:
        corpus = Corpus(invented(6 * arguments.batch, types), tokenizer)  # as many tokens as a batch at extraction
        for paradigm in arguments.paradigms:
            head = read_recipe(preset(paradigm)).head.fitted(corpus)
            network = Network.assemble(tokenizer, corpus.types, encoder, [], head)
            row = measure(network, Examples(network, corpus, WINDOW, 32), arguments.batch, device)
            print(f"| `{paradigm}` | {types} | {row} |", flush=True)


if __name__ == "__main__":
    main()
