"""Loads a folder with transformers' own classes: never with the folder's code, and never from anywhere else."""

import json
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder
from bytemill.errors import Error, UnsupportedModel

SAFELY = {"trust_remote_code": False, "local_files_only": True}

# These choose kernels, which transformers would fetch from the hub, or a file of weights that nobody has checked.
_DROPPED_SETTINGS = ("attn_implementation", "experts_implementation", "transformers_weights")
# Of those that timm builds a model with: one that transformers passes itself, and those that would read other weights.
_DROPPED_ARGUMENTS = ("num_classes", "checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay")


@contextmanager
def opened(folder: Folder, config: Config, files: Sequence[str]) -> Iterator[Path]:
    """A folder for the libraries to read, which holds only these files. Meanwhile they keep quiet, and errors are ours.

    It is the one with config.json, which may be a subfolder of the model's.
    """
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    with tempfile.TemporaryDirectory() as root, warnings.catch_warnings(action="ignore"), torch.no_grad():
        for name in {*files}:
            (copy := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
            if name == config.file:
                copy.write_text(json.dumps(_self_contained(config)))
            else:
                copy.symlink_to(folder.path(name))
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield Path(root, config.file).parent
        except (Error, MemoryError):
            raise
        except Exception as error:  # the libraries raise any type
            raise UnsupportedModel(f"transformers cannot run the model: {reason(error)}") from None
        finally:
            logging.set_verbosity(verbosity)
            if has_bars:
                logging.enable_progress_bar()


def reason(error: Exception) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:300]


def load_model(path: Path, class_name: str) -> tuple[Any, bool]:
    """The model, and whether it has all its weights. transformers makes up the rest, so only a pooler may lack any."""
    kind = getattr(transformers, class_name, None)
    if not (class_name.startswith("AutoModel") or (isinstance(kind, type) and issubclass(kind, torch.nn.Module))):
        raise UnsupportedModel(f"transformers {transformers.__version__} has no model {class_name!r:.100}")
    model, report = getattr(transformers, class_name).from_pretrained(
        path, dtype=torch.float32, attn_implementation="eager", weights_only=True, output_loading_info=True, **SAFELY
    )
    missing = sorted(name for name in report["missing_keys"] if not name.endswith("num_batches_tracked"))
    if needed := [name for name in missing if "pooler" not in name or not class_name.endswith("Model")]:
        raise UnsupportedModel(f"the model's weights have no tensor {needed[0]!r:.200}")
    return model.eval(), not missing


def _self_contained(config: Config) -> dict[str, Any]:
    """config.json, without what would make the libraries look beyond the folder."""

    def cleaned(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        for key in ("backbone", "architecture"):
            if isinstance(name := value.get(key), str) and not value.get("backbone_config") and {*name} & {*":/"}:
                raise UnsupportedModel(f"{config.file} takes its {key} from {name!r:.100}; it must describe it itself")
        return {key: cleaned(one) for key, one in value.items() if not key.endswith(_DROPPED_SETTINGS)}

    values: dict[str, Any] = cleaned(config.with_nulls)
    if arguments := config.section("model_args").values:
        values["model_args"] = {key: one for key, one in arguments.items() if key not in _DROPPED_ARGUMENTS}
    if "backbone" in config and "backbone_config" not in config and config.get("backbone_kwargs", {}):
        timm_backbone = {"model_type": "timm_backbone", "backbone": values.pop("backbone")}
        values["backbone_config"] = values.pop("backbone_kwargs") | timm_backbone
    return values
