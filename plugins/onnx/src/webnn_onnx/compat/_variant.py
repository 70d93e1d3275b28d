"""One compiled form of a session's model: the place where a run meets `Context.compute`."""

from collections.abc import Sequence
from typing import Any

from webnn import Context
from webnn.backend import GrowingCaches
from webnn_onnx.compat._caches import Caches, Sharing
from webnn_onnx.compat._feeds import Feed
from webnn_onnx.compat._importing import Imported, element_key


class Variant:
    def __init__(self, context: Context, imported: Imported, feed: Feed | None) -> None:
        """`feed` is the call that the model was imported for, if it needed one."""
        self._context, self._readers = context, imported.readers
        self.graph = None if imported.model is None else context.compile(imported.model)
        taken = self.graph.inputs if self.graph else {}
        self._sequences = [name for name, x in (feed or {}).items() if isinstance(x, list)]
        self._taken = list(taken)
        self._takes_feed = feed is None or feed.keys() == taken.keys()
        self._caches = None
        if self.graph and (growing := GrowingCaches(self.graph)).caches:
            self._caches = Caches(context, growing)

    def run(self, feed: Feed, names: Sequence[str], sharing: Sharing | None) -> list[Any]:
        """The outputs `names`. They are new arrays, but for what `sharing` allows."""
        graph, readers = self.graph, self._readers
        inputs = feed if self._takes_feed else self._inputs(feed)
        if sharing and self._caches:
            results = self._caches.compute(inputs, sharing)
        else:
            results = {} if graph is None else self._context.compute(graph, inputs)
        return [readers[name](results) for name in names]

    def _inputs(self, feed: Feed) -> Feed:
        for name in self._sequences:
            feed = feed | {element_key(name, index): x for index, x in enumerate(feed[name])}
        return {name: feed[name] for name in self._taken}
