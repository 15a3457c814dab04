"""A request of image files. It queues as the tensors that they will become, and is decoded in its turn."""

from typing import TYPE_CHECKING

from bytemill.errors import LimitExceeded
from bytemill.inputs.image_settings import DEFAULT_MAX_PIXELS
from bytemill.runtime.schedule import Cost
from bytemill.runtime.work.tensors import TensorWork
from bytemill.runtime.work.work import Limits
from bytemill.tensors import Tensors

if TYPE_CHECKING:
    from bytemill.runtime.image_model import ImageModel
    from bytemill.runtime.model import Feeds


class ImageWork(TensorWork):
    """Each of its parts takes a turn."""

    decodes = True

    def __init__(self, model: "ImageModel", feeds: "Feeds", limits: Limits) -> None:
        super().__init__(model, feeds, limits)
        self._model, self.network = model, model.network
        self._results: list[Tensors] = []

    def plan(self) -> None:
        """Read each image's header, and hold the whole request to the limits."""
        model, limits = self._model, self.limits
        if (count := len(model.files_in(self.feeds))) > limits.max_images:
            raise LimitExceeded(
                f"the request has {count} images, and one may have {limits.max_images}; send several requests"
            )
        self._parts = model.parts(self.feeds, limits.max_image_pixels or DEFAULT_MAX_PIXELS)
        limits.check_cost(Cost.in_turn([part.cost for part in self._parts]))
        self._expect(self._parts[0].blanks, self._parts[0].cost)

    def decode(self) -> None:
        try:
            self.feeds = self._model.prepare(self._parts[self.turns])
        except Exception as error:
            self.outcome = error

    def _accept(self, outcome: Tensors | Exception) -> None:
        self.feeds = {}
        try:
            self.outcome = outcome if isinstance(outcome, Exception) else self._go_on(outcome)
        except Exception as error:
            self.outcome = error

    def _go_on(self, result: Tensors) -> Tensors | None:
        parts, results = self._parts, self._results
        results.append(result)
        self.turns += 1
        if self.turns == len(parts):
            return self._model.join(parts, results)
        # The size of all its outputs is judged by those so far. Joining them takes as much again.
        self.held_bytes = sum(tensor.nbytes for one in results for tensor in one.values()) * len(parts) // len(results)
        self.limits.check_cost(Cost(2 * self.held_bytes, 0))
        self._expect(parts[self.turns].blanks, parts[self.turns].cost)
        return None
