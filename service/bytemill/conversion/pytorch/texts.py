"""A text model's export, as `building/exported_text` takes it: one text at a time, of any length."""

import inspect

import numpy as np
import onnx

from bytemill.conversion.progress import Progress
from bytemill.conversion.pytorch.exporting import export_checked
from bytemill.conversion.pytorch.loading import load_model, opened
from bytemill.conversion.sources.model_config import class_name
from bytemill.conversion.sources.tokenizer_files import read_tokenizer
from bytemill.conversion.text_folders import TextFolder
from bytemill.errors import UnsupportedModel

# A trace leaves out whatever its own text is too short to need, such as a sliding window, so one text is long.
_SHORT_TOKENS, _LONG_TOKENS = 7, 300


def export_text_model(found: TextFolder, max_tokens: int, progress: Progress) -> tuple[onnx.ModelProto, str]:
    """The graph, and a note on how it was checked."""
    sends_types = read_tokenizer(found.folder, found.modules.path, found.config, found.modules.lowercase).sends_types
    with opened(found.folder, found.config, found.files) as path:
        model, _ = load_model(path, class_name(found.config) if found.has_head else "AutoModel")
        if model.main_input_name != "input_ids":
            raise UnsupportedModel(
                f"the model takes {model.main_input_name}; it must take only a text or only an image"
            )
        model.config.use_cache = False
        if model.config.is_encoder_decoder and not found.has_head:
            model = model.get_encoder()
        takes_types = sends_types and "token_type_ids" in inspect.signature(model.forward).parameters
        type_count = getattr(model.config, "type_vocab_size", 2) if takes_types else 0
        end = getattr(model.config, "eos_token_id", None)
        samples = []
        for length in (min(_LONG_TOKENS, max_tokens), min(_SHORT_TOKENS, max_tokens - 1)):
            places = np.arange(length, dtype=np.int64)[None]
            ids = (places * 7919 + 11) % model.get_input_embeddings().weight.shape[0]
            if isinstance(end, int):  # some heads read the state of this token
                ids = np.where(places == length - 1, end, ids - (ids == end) * (1 if end else -1))
            types = {"token_type_ids": places * min(type_count, 2) // length} if type_count > 1 else {}
            samples.append({"input_ids": ids, "attention_mask": np.ones_like(ids), **types})
        outputs = ["logits" if found.has_head else "last_hidden_state"]
        return export_checked(model, outputs, samples, {name: {1: "tokens"} for name in samples[0]}, progress)
