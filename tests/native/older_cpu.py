"""Import, pack and run each operator on an emulated CPU.

BYTEMILL_ISA cannot show a wide instruction that leaked into start-up, packing or a narrower kernel. Here it crashes.
The argument is the best instruction set that the CPU should be found to have.
"""

import sys

import bytemill
from bytemill.binding import machine
from tests.layers import draws
from tests.layers.harness import check, refused
from tests.layers.trials import SMALL


def main(best):
    assert bytemill.isa() == bytemill.available_isas()[-1] == best, bytemill.available_isas()
    with refused("avx512", "CPU lacks", best):
        machine.set_isa("avx512")

    trials = [*SMALL.values(), *(draws.conv(seed) for seed in range(20))]
    for trial in trials:
        check(trial)
        if "weight" in trial.arguments:
            assert trial.build().unpack().shape == trial.arguments["weight"].shape
    print(f"{len(trials)} layers gave the reference's bits on {', '.join(bytemill.available_isas())}")


if __name__ == "__main__":
    main(*sys.argv[1:])
