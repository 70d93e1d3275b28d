"""`InferenceSession`."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import webnn
from webnn import ops
from webnn.backend import DeviceLost, fewer_collections, stopping_when
from webnn_onnx.compat import _errors as errors
from webnn_onnx.compat import _loading
from webnn_onnx.compat._binding import IOBinding
from webnn_onnx.compat._caches import Sharing
from webnn_onnx.compat._environment import session_threads
from webnn_onnx.compat._feeds import Feed, check_shapes, converted
from webnn_onnx.compat._options import RunOptions, SessionOptions
from webnn_onnx.compat._providers import CPU, ProviderOptions, Providers, normalized, open_context
from webnn_onnx.compat._signature import ModelMetadata, NodeArg
from webnn_onnx.compat._values import OrtValue, are_fed_back, contents_of
from webnn_onnx.compat._variants import Variants

_TERMINATED = "Exiting due to terminate flag being set to true."
_STAND_IN_ERRORS = tuple(getattr(errors, name) for name in errors.__all__)


class InferenceSession:
    """A compiled ONNX model. It may be run from many threads at once.

    Subclasses and their users read some of ONNX Runtime's private attributes, such as
    `_model_path` and `_providers`, so those keep their names.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options is {sess_options!r}; expected SessionOptions or None")
        given = path_or_bytes
        self._model_bytes = given if isinstance(given, bytes) else None
        self._model_path = None if isinstance(given, bytes) else os.fspath(given)
        self._source = given if isinstance(given, bytes) else Path(given).absolute()
        self._sess_options = copy.deepcopy(sess_options or SessionOptions())
        try:
            requested = normalized(providers, provider_options)
        except ValueError as error:
            if not int(kwargs.get("enable_fallback", 1)):
                raise
            # ONNX Runtime only prints such an error, so programs that have one are in use.
            warnings.warn(f"{error}. The CPU is used", webnn.FallbackWarning, 2)
            requested = {CPU: {}}
        self._start(requested)

    def _start(self, requested: ProviderOptions) -> None:
        source, options = self._source, self._sess_options
        importer = _loading.read(source, options)
        may_use_cpu = options._entries.get("session.disable_cpu_ep_fallback") != "1"
        with _loading.loading(source, errors.InvalidGraph), fewer_collections():
            context, self._provider_options = open_context(
                requested or dict(options._providers), session_threads(options), may_use_cpu
            )
            self._variants = Variants(context, importer)
            if target := options.optimized_model_filepath:
                _loading.write_optimized(source, importer.file, Path(target))
        self._requested, self._providers = requested, list(self._provider_options)
        self._signature = signature = importer.signature
        self._model_meta = signature.metadata
        self._inputs_meta = [NodeArg(port) for port in signature.inputs.values()]
        self._outputs_meta = [NodeArg(signature.outputs[name]) for name in signature.output_names]
        # A sequence or an optional has no dtype here, so that it is always converted.
        self._dtypes = [(n, x.dtype if x.is_tensor else None) for n, x in signature.inputs.items()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        _sharing: Sharing | None = None,
    ) -> list[Any]:
        """Compute the outputs, or all of them for None. The arrays belong to the caller."""
        feed: Any = input_feed
        is_ready = type(feed) is dict and len(feed) == len(self._dtypes)
        if is_ready:
            for name, dtype in self._dtypes:
                array = feed.get(name)
                if type(array) is not np.ndarray or array.dtype is not dtype:
                    is_ready = False
                    break
        if not is_ready:
            feed = converted(self._signature, feed)
        names = output_names or self._signature.output_names
        try:
            variant = self._variants.only or self._variants.find(feed)
            if run_options is None:
                return variant.run(feed, names, _sharing)
            if run_options.terminate:
                raise errors.Fail(_TERMINATED)
            with stopping_when(lambda: run_options.terminate):
                return variant.run(feed, names, _sharing)
        except (webnn.Error, KeyError) as error:
            self._check_output_names(names)
            if isinstance(error, (KeyError, *_STAND_IN_ERRORS)):
                raise
            if run_options is not None and run_options.terminate:
                raise errors.Fail(_TERMINATED) from None
            raise self._translated(error, feed) from error

    _run = run  # for the other ways to run, which a subclass's `run` must not come between

    def _check_output_names(self, names: Sequence[str]) -> None:
        if isinstance(names, str):
            raise TypeError(f"output_names is {names!r}; expected a list of names") from None
        outputs = self._signature.outputs
        if unknown := [name for name in names if name not in outputs]:
            raise errors.InvalidArgument(
                f"Invalid output name:{unknown[0]}. The outputs are {list(outputs)}"
            ) from None

    def _translated(self, error: Exception, feed: Feed) -> webnn.Error:
        check_shapes(self._signature, feed)
        if isinstance(error, webnn.NotSupportedError):
            return errors.NotImplemented(str(error))
        if isinstance(error, DeviceLost):
            return errors.DeviceReset(str(error))
        if isinstance(error, webnn.ValidationError) and ops.check_indices.name in str(error):
            return errors.InvalidArgument(str(error))
        return errors.Fail(str(error))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which calls `callback(results, user_data, error_text)`."""
        feed = converted(self._signature, input_feed)

        def work() -> None:
            try:
                results, failure = self._run(output_names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, name="webnn run_async").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        sharing = Sharing({}, allows_views=are_fed_back(input_dict_ort_values))
        results = self._run(output_names, contents_of(input_dict_ort_values), run_options, sharing)
        return list(map(OrtValue._of_result, results))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("IOBinding must be used with the session that created it.")
        try:
            iobinding._run(run_options)
        except (webnn.Error, ValueError) as error:
            raise RuntimeError(f"Error in execution: {error}") from error

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(port) for port in self._signature.defaulted.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> ProviderOptions:
        return self._provider_options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """Load the model again, unless it is on those providers already."""
        requested = normalized(providers, provider_options)
        if requested not in (self._requested, self._provider_options):
            self._start(requested)

    def end_profiling(self) -> str:
        """No profile is written, so the name of its file is empty."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def get_tuning_results(self) -> list[Any]:
        return []

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        """It only tunes ONNX Runtime."""

    disable_fallback = enable_fallback = release_captured_graph = _ignore
    set_ep_dynamic_options = set_tuning_results = _ignore
