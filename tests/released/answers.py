"""How a stored model is asked, both when a release records its answers and when a later one is held to them."""


def as_sent(feeds):
    """Texts and image files are stored as arrays of strings, and sent as lists."""
    return {name: x.tolist() if x.dtype.kind in "SU" else x for name, x in feeds.items()}


def answer(client, name, feeds, version=None):
    """The model's only output."""
    (output,) = client.infer(name, as_sent(feeds), version=version).values()
    return output


def best_classes(client, name, inputs):
    """The labels of each text's or image's two best classes."""
    return [[best.label for best in client.classify(name, each, top=2)[0]] for each in inputs.tolist()]
