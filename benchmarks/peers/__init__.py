"""The libraries that Bytemill races. Each is imported only when it is asked for."""

import importlib

from ..kernels.cases import Case
from ..settings import PEERS, Settings
from ..timing import Contender


def contenders_for(case: Case, settings: Settings) -> dict[str, Contender]:
    """Set up each chosen peer that has a kernel for this case."""
    contenders = {}
    for name in settings.peers:
        adapter = PEERS[name].adapter and importlib.import_module(f".{PEERS[name].adapter}", __name__)
        if adapter and (contender := adapter.contender(name, case, settings.threads)):
            contenders[name] = contender
    return contenders
