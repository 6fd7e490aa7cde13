"""A simulated accelerator. Its values live on the CPU, but it keeps a GPU's rules and notes each wait for it.

    @simulated(float64=False)  # as Apple silicon
    def test_something(tmp_path):
        values = torch.ones(3, device=DEVICE)

Within such a test every Trainer runs on `DEVICE`, whatever its settings. No real kernel runs, so this finds tensors on
the wrong device, missing types and waits, and says nothing of speed or rounding.
"""

import functools
import multiprocessing
import traceback
from contextlib import contextmanager

import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = "simulated:0"

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_watchers = []


def simulated(float64=True):
    """Runs the test in a fork, since torch cannot forget a device. A test's own `float64` parameter wins."""

    def decorate(test):
        @functools.wraps(test)
        def forked(**arguments):
            context = multiprocessing.get_context("fork")
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=_child, args=(test, arguments, arguments.get("float64", float64), sender))
            child.start()
            sender.close()
            failure = receiver.recv()
            child.join()
            if failure:
                pytest.fail(failure, pytrace=False)

        return forked

    return decorate


@contextmanager
def waits():
    """Gives a list that gains the operation and its callers whenever the host would wait for the device."""
    _watchers.append(found := [])
    try:
        yield found
    finally:
        _watchers.pop()


def _child(test, arguments, float64, sender):
    try:
        _install(float64)
        # Autograd's threads for devices are counted once in a process, perhaps before this one existed.
        with _FromLists(), _Operations(), torch.autograd.set_multithreading_enabled(False):
            test(**arguments)
        sender.send(None)
    except BaseException as error:
        frames = _callers(traceback.extract_tb(error.__traceback__))
        sender.send("".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]))


def _callers(frames):
    return [frame for frame in frames if "/torch/" not in frame.filename and frame.filename != __file__]


def _install(float64):
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("simulated")
    # A module's weights cannot take another class through `.data`, so `to` must swap them.
    torch.__future__.set_swap_module_params_on_conversion(True)
    OnDevice.has_float64 = float64
    torch.cuda.is_available = lambda: False  # a fork cannot use a real GPU that its parent has used
    SingleDeviceStrategy.root_device = property(lambda strategy: torch.device(DEVICE))
    CPUAccelerator.setup_device = lambda accelerator, device: None


class OnDevice(torch.Tensor):
    has_float64 = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        cls.check_type(held.dtype)
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        with torch.inference_mode(held.is_inference()):
            tensor = cls._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def check_type(cls, dtype):
        if dtype == torch.float64 and not cls.has_float64:
            raise TypeError("The simulated device has no float64, not even on the way out: use .cpu().double().")

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _perform(operation, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copied = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copied, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copied


class _Operations(TorchDispatchMode):
    """Also sees the operations that make a tensor on the device from none."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _perform(operation, args, kwargs or {})


class _FromLists(TorchFunctionMode):
    """torch turns Python's numbers into tensors out of a dispatch mode's sight."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor, torch.asarray) and _is_ours(kwargs.get("device")):
            if not isinstance(args[0], torch.Tensor):
                return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        elif args and isinstance(args[0], OnDevice):
            if function is torch.Tensor.new_tensor:
                return args[0].new_empty(0, device="cpu").new_tensor(*args[1:], **kwargs).to(DEVICE)
            if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
                index = tuple(map(_listed_index, args[1])) if isinstance(args[1], tuple) else _listed_index(args[1])
                values = [value if torch.is_tensor(value) else args[0].new_full((), value) for value in args[2:]]
                return function(args[0], index, *values)
        return function(*args, **kwargs)


def _listed_index(index):
    return torch.as_tensor(index) if isinstance(index, list) or hasattr(index, "__array_interface__") else index


def _is_ours(device):
    return device is not None and torch.device(device).type == "simulated"


def _perform(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    ours = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, OnDevice)}
    arrives = bool(ours) if kwargs.get("device") is None else _is_ours(kwargs["device"])
    if not (ours or arrives):
        return operation(*args, **kwargs)
    _refuse_mixing(operation, args, kwargs, tensors)
    OnDevice.check_type(kwargs.get("dtype"))
    if _watchers and _must_wait(operation, args, kwargs, arrives):
        places = [f"{frame.filename}:{frame.lineno}" for frame in _callers(traceback.extract_stack())]
        _watchers[-1].append(f"{operation} at {', from '.join(places[:-4:-1])}")

    held_args, held_kwargs = tree_map_only(OnDevice, lambda tensor: tensor.held, (args, kwargs))
    result = operation(*held_args, **held_kwargs | ({"device": "cpu"} if kwargs.get("device") else {}))
    if operation.overloadpacket is aten.copy_:
        return args[0]
    if operation._schema.is_mutable:
        return tree_map_only(torch.Tensor, lambda held: ours[id(held)] if id(held) in ours else OnDevice(held), result)
    return tree_map_only(torch.Tensor, OnDevice, result) if arrives else result


def _refuse_mixing(operation, args, kwargs, tensors):
    """As on CUDA, a CPU tensor may be copied, be an index or be a single number that is only read."""
    if operation.overloadpacket in (aten.copy_, aten._to_copy, aten.to) or kwargs.get("device"):
        strangers = []
    elif operation.overloadpacket in _INDEXING:
        strangers = [tensor for tensor in (args[0], *args[2:3]) if not isinstance(tensor, OnDevice) and tensor.ndim]
    else:
        written = args[0] if operation._schema.is_mutable else None
        strangers = [one for one in tensors if not isinstance(one, OnDevice) and (one.ndim or one is written)]
    if strangers or kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} got arguments on both the CPU and the simulated device.")


def _must_wait(operation, args, kwargs, arrives):
    if operation.overloadpacket is aten.copy_:
        return isinstance(args[0], OnDevice) != isinstance(args[1], OnDevice) and not any(args[2:])
    if operation.overloadpacket is aten._to_copy:
        return isinstance(args[0], OnDevice) != arrives and not kwargs.get("non_blocking")
    if operation.overloadpacket in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(index.dtype == torch.bool or not isinstance(index, OnDevice) for index in indices)
    return bool(_READS_VALUES & set(operation.tags))
