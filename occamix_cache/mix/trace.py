"""Watch one forward pass: which modules run, on what shapes, and which layers feed which."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .frozen import FrozenModel, tensors_in


class OpaqueModelError(Exception):
    """A model shows no feature map. The caller adds the advice that fits its use."""


@dataclass(eq=False)
class Call:
    """One call of a module. Shapes leave out the batch, and are empty where there is none."""

    name: str
    module: nn.Module
    input: Tensor | None
    output: Tensor | None
    feeders: frozenset["Call"]  # the nearest layers with weights that its input came from
    is_used: bool = True  # whether the model goes on from its output
    pooled: Tensor | None = None  # its output pooled, if it returns that too, as Transformers' do

    @property
    def input_shape(self) -> tuple[int, ...]:
        return _shape(self.input)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return _shape(self.output)

    @property
    def has_weights(self) -> bool:
        if isinstance(getattr(self.module, "weight", None), Tensor):
            return True
        own = list(self.module.parameters(recurse=False))
        return bool(own) and not list(self.module.children())


@dataclass
class Trace:
    calls: list[Call]  # in the order in which they finish
    logits: Tensor | None  # None unless the output leaves no doubt
    last_layers: list[Call]  # the layers with weights that feed the output


class FunctionWatcher(TorchFunctionMode):
    """While active, shows `watch` each call of a torch function."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **kwargs or {})
        self.watch(func, args, kwargs or {}, result)
        return result

    def watch(
        self, func: object, args: Sequence[object], kwargs: Mapping[str, object], result: object
    ) -> None:
        raise NotImplementedError


class _DataFlow(FunctionWatcher):
    """Records what each tensor was computed from. Tensors hash by identity."""

    def __init__(self) -> None:
        super().__init__()
        self.parents: dict[Tensor, list[Tensor]] = defaultdict(list)
        self.layers: dict[Tensor, Call] = {}  # the outputs of layers with weights

    def watch(
        self, func: object, args: Sequence[object], kwargs: Mapping[str, object], result: object
    ) -> None:
        for tensor in tensors_in(args[0] if func is Tensor.__setitem__ else result):
            self.parents[tensor] += tensors_in((args, kwargs))

    def ancestors(self, value: object, stop_at: Container[Tensor] = ()) -> set[Tensor]:
        found, waiting = set(), tensors_in(value)
        while waiting:
            if (tensor := waiting.pop()) not in found:
                found.add(tensor)
                waiting += [] if tensor in stop_at else self.parents[tensor]
        return found

    def feeders(self, value: object) -> frozenset[Call]:
        ancestors = self.ancestors(value, stop_at=self.layers)
        return frozenset(self.layers[tensor] for tensor in ancestors if tensor in self.layers)


def trace(model: FrozenModel, images: Tensor, targets: Tensor | None) -> Trace:
    calls: list[Call] = []
    flow = _DataFlow()

    def note(name: str, module: nn.Module, inputs: object, output: object) -> None:
        first, result = (next(iter(tensors_in(value)), None) for value in (inputs, output))
        calls.append(call := Call(name, module, first, result, flow.feeders(inputs)))
        for other in tensors_in(output)[1:]:
            if other.shape[2:].numel() == 1 and result in flow.ancestors(other):
                call.pooled = other
        if call.has_weights and result is not None:
            flow.layers[result] = call

    with contextlib.ExitStack() as stack:
        for name, module in list(model.module.named_modules())[1:]:
            try:
                stack.enter_context(module.register_forward_hook(partial(note, name)))
            except RuntimeError as error:  # TorchScript
                raise OpaqueModelError(f"the model takes no hooks ({error})") from None
        with flow:
            output = model.probe(images, targets)
            logits = logits_in(output)
    ends = output if logits is None else logits
    used, last = flow.ancestors(ends), flow.feeders(ends)
    for call in calls:
        call.is_used = call.output in used and call.pooled not in used
    return Trace(calls, logits, [call for call in calls if call in last])


def logits_in(output: object, count: int = 2) -> Tensor | None:
    """The output as `(count, classes)`, if it is one tensor or has one named "logits"."""
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    found = tensors_in(getattr(output, "logits", output))
    if len(found) != 1 or not (count == 1 or found[0].shape[:1] == (count,)):
        return None
    logits = found[0].reshape(count, -1)  # a model may squeeze a batch of one away
    widest = max(found[0].shape[count > 1 :], default=1)
    return logits if logits.shape[1] == widest else None


def _shape(tensor: Tensor | None) -> tuple[int, ...]:
    """Windows and sequence-first tokens do not start with the probe's batch of two."""
    return tuple(tensor.shape[1:]) if tensor is not None and tensor.shape[:1] == (2,) else ()
