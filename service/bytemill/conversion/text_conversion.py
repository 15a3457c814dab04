"""From the folder of a Hugging Face text model to an ONNX file."""

from collections.abc import Collection
from typing import Any

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.onnx_file import Chunks, serialize
from bytemill.conversion.building.text_ends import INPUTS
from bytemill.conversion.building.text_network import TextNetwork
from bytemill.conversion.check.agreement import Trial, choose_int16
from bytemill.conversion.check.comparison import Contender, compare_runs
from bytemill.conversion.check.sample_sets import sample_texts
from bytemill.conversion.narrowing import default_precision
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress, no_progress
from bytemill.conversion.recognition import TextFolder
from bytemill.conversion.report import Report
from bytemill.inputs.description import DESCRIPTION_KEY, TOKENIZER_KEY


def convert_text_folder(model: TextFolder, options: Options, progress: Progress) -> tuple[Chunks, Report]:
    """If int8 falls short, its worst matrices stay in int16."""
    options.refuse(("preprocess", "full_decoding"), "for image models, and this model takes text")
    precision, samples = options.precision or default_precision(model.kind == "classifier"), options.samples
    network = TextNetwork(model, options)
    description = network.description.model_copy(update={"precision": precision})
    metadata = {DESCRIPTION_KEY: description.serialize(), TOKENIZER_KEY: network.tokenizer}
    as_pairs = description.kind == "reranker"
    tokens = network.front_end.tokenize(sample_texts(samples, as_pairs))
    max_tokens = network.front_end.settings.max_tokens
    del network.front_end  # a large vocabulary takes hundreds of megabytes
    narrowed: dict[tuple[str, str], Any] = {}

    def build(in_int16: Collection[str], progress: Progress) -> tuple[Builder, Chunks]:
        graph, x = Builder(precision, in_int16, narrowed), ""
        for index, stage in enumerate(network.stages):
            x = stage(graph, x)
            progress(f"converting to {precision}", index + 1, len(network.stages))
        return graph, serialize(graph, INPUTS, network.finish(graph, x), metadata)

    graph, chunks = build((), progress)
    first = final = comparison = None
    in_int16: list[str] = []
    if precision != "float32":
        trial = Trial(network, tokens, narrowed, progress)
        first = final = trial.measure(precision)
        if precision == "int8" and first.excess > 1:
            in_int16, final = choose_int16(trial, first, graph.matrices)
            graph, chunks = build(in_int16, no_progress)
        size = sum(map(len, chunks))
        contenders = Contender("float32", size + graph.saved_bytes), Contender(precision, size)
        comparison = compare_runs(*contenders, zip(trial.exact_runs, final.runs, strict=True), "texts")
    return chunks, Report(
        description.kind,
        precision,
        sum(map(len, chunks)),
        comparison,
        max_tokens=max_tokens,
        matrix_count=len(graph.matrices),
        agreement=final.agreement if final else None,
        in_int16=tuple(in_int16),
        int8_agreement=first.agreement if first and in_int16 else None,
    )
