"""Working beside a program's own pyopencl code."""

from __future__ import annotations

from typing import Any

import pyopencl as cl
import pyopencl.array

import webnn
from webnn import ValidationError
from webnn.backend import ALL_TYPES, Descriptor, buffer_of, open_device_of, tensor_over
from webnn_opencl._device import OpenClDevice
from webnn_opencl._driver import DeviceBuffer
from webnn_opencl._given import GivenBackend
from webnn_opencl._self_test import opened


def from_queue(queue: Any, **options: Any) -> webnn.Context:
    """A context whose work goes into an in-order `pyopencl.CommandQueue`.

    `options` are those of `webnn.create_context` that do not choose the device.
    """
    if not isinstance(queue, cl.CommandQueue):
        raise ValidationError(f"queue is a {type(queue).__name__}; expected a CommandQueue")
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise ValidationError("the queue runs out of order; expected an in-order queue")
    backend = GivenBackend(queue, lambda settings: opened(queue, settings))
    return webnn.create_context(backend=backend, **options)


def as_array(tensor: webnn.Tensor) -> Any:
    """A `pyopencl.array.Array` on the tensor's memory, and on the queue of its context."""
    buffer = buffer_of(tensor) if isinstance(tensor, webnn.Tensor) else None
    if not isinstance(buffer, DeviceBuffer):
        raise ValidationError(f"{tensor!r} is no tensor in the memory of an OpenCL device")
    shape, dtype = buffer.descriptor.shape, buffer.descriptor.dtype
    return cl.array.Array(buffer.queue.cl, shape, dtype, data=buffer.memory)


def as_tensor(context: webnn.Context, array: Any) -> webnn.Tensor:
    """A readable and writable tensor on the memory of a `pyopencl.array.Array`.

    Work that is pending on the array finishes before the context's next does.
    """
    device = open_device_of(context)
    if not isinstance(device, OpenClDevice):
        raise ValidationError(f"the context is on {context.device.id}; expected an OpenCL device")
    if not isinstance(array, cl.array.Array) or not isinstance(array.base_data, cl.MemoryObject):
        raise ValidationError("expected a pyopencl array that is not empty, and lies in a buffer")
    if array.context != device.queue.cl.context:
        raise ValidationError("the array belongs to another OpenCL context; see from_queue()")
    if array.offset or not array.flags.c_contiguous:
        raise ValidationError("the array is a slice or transposed; expected a whole one in C order")
    if array.dtype.name not in ALL_TYPES or not array.dtype.isnative:
        raise ValidationError(f"the array is {array.dtype}; expected one of {', '.join(ALL_TYPES)}")
    if array.events:
        with device.queue.guarded("wait for the array"):
            cl.enqueue_barrier(device.queue.cl, wait_for=array.events)
    descriptor = Descriptor(array.shape, array.dtype.name)
    return tensor_over(context, descriptor, DeviceBuffer(device.queue, descriptor, array.base_data))
