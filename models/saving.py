"""A model as a folder: a versioned JSON config, safetensors weights, the tokenizer and a card. No pickle."""

import json
from pathlib import Path

import safetensors.torch
import torch
from pydantic import ValidationError

from .config import FORMAT, ModelConfig
from .ensemble import Ensemble, read_ensemble
from .errors import InputError
from .identity import CARD, CONFIG, ENSEMBLE, TOKENIZER, WEIGHTS, digest, identify
from .model import Model
from .network import Network
from .tokens import Tokenizer
from .tuning import choose_hardware, tune


def save(model: Model, folder: str | Path, notes: str = "") -> str:
    """Write an untuned model and return its id. `notes` is Markdown for the card, such as its scores."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: _stored(tensor) for name, tensor in model.network.state_dict().items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights))
    (folder / TOKENIZER).write_bytes(model.tokenizer.definition.encode())
    config = model.config.model_copy(update={"digests": {name: digest(folder / name) for name in (WEIGHTS, TOKENIZER)}})
    (folder / CONFIG).write_bytes(config.model_dump_json(indent=1).encode())
    model.id = identify(folder)
    (folder / CARD).write_bytes(_card(model, notes).encode())
    return model.id


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu().contiguous()
    return tensor.float() if tensor.is_floating_point() else tensor


def _card(model: Model, notes: str) -> str:
    config = model.config
    return (
        f"---\npipeline_tag: token-classification\n---\n\n# spanmill model {model.id}\n\n"
        f"- Paradigm: `{config.paradigm}`\n"
        f"- Encoder: `{getattr(config.encoder, 'name', config.encoder.kind)}`\n"
        f"- Types: {', '.join(f'`{name}`' for name in config.types)}\n"
        f"- Windows: {config.window} tokens, overlapping by {config.overlap}\n\n"
        f'Try it with `spanmill predict --model FOLDER "a text"`.\n\n{notes}'
    )


def read(path: str | Path) -> Model:
    """A spanmill model or a Transformers checkpoint as it was saved: on the CPU, in fp32, fit for more training."""
    folder = Path(path).expanduser()
    if (folder / ENSEMBLE).is_file():
        raise InputError(f"{folder}: an ensemble can't be trained further; give one of its members")
    if not (folder / CONFIG).is_file():
        from .checkpoints import read_checkpoint

        return read_checkpoint(str(folder) if folder.exists() else str(path))
    config = read_model_config(folder / CONFIG)
    for name in (WEIGHTS, TOKENIZER):
        if not (folder / name).is_file() or digest(folder / name) != config.digests.get(name):
            raise InputError(f"{folder / name}: missing, cut short or from another model; copy the model again")
    tokenizer = Tokenizer((folder / TOKENIZER).read_bytes().decode(), config.fold)
    network = Network.assemble(tokenizer, config.types, config.encoder.build(), config.layers, config.head)
    network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return Model(config, network.eval(), identify(folder))


def read_model_config(file: Path) -> ModelConfig:
    try:
        fields = json.loads(file.read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{file}: format {fields['format']} is from a later spanmill; upgrade this one")
        return ModelConfig.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{file}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}; restore the file") from error
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{file}: not a model config ({error}); copy the model again") from error


def load(path: str | Path, device: str | torch.device | None = None, precision: str = "auto") -> Model | Ensemble:
    """A spanmill model or ensemble, or a Transformers token-classification checkpoint by folder or hub name.

    It runs on the GPU if there is one. `auto` is fp16 on a GPU, bf16 on a CPU that has it, and otherwise fp32.
    """
    hardware = choose_hardware(device, precision)
    if ((folder := Path(path).expanduser()) / ENSEMBLE).is_file():
        return read_ensemble(folder, lambda member: load(member, device, precision))
    return tune(read(path), *hardware)
